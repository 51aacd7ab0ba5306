//! One wakegate process with one revision, stepped as the control loop steps it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use wakegate::app::{Hold, WorkloadState};
use wakegate::autoscaler::{Event, ScalerInput};
use wakegate::gate::{Gate, GateUpdate, Ticket};
use wakegate::shares::{BEAT, Key, Name, Replica, Report, Role};

use crate::world::{Action, Request, World, ms};

pub struct Node {
    pub replica: Replica,
    pub role: Role,
    /// Counts changes of role, so that the outcome of an earlier write is dropped.
    pub roles: u32,
    pub gate: Arc<Gate>,
    attention: Arc<AtomicBool>,
    urgent: bool,
    due: Option<Instant>,
    sample_due: Option<Instant>,
    pub held: VecDeque<(Request, Ticket)>,
    /// Its view of the workload, and that view's version.
    pub observed: (WorkloadState, u64),
    pub desired: u32,
    pub events: Vec<Event>,
    pub alive: bool,
    /// What has piled up while it is frozen.
    pub frozen: Option<Vec<Action>>,
    pub isolated_until: Instant,
    /// Its probes fail from the first moment to the second.
    pub unready: (Instant, Instant),
    /// From when a Service sends it requests.
    pub in_service: Option<Instant>,
    pub looping: bool,
}

impl World {
    /// Starts a process in the pod `name`.
    pub fn launch(&mut self, name: Name) {
        let attention = Arc::new(AtomicBool::new(false));
        let flag = attention.clone();
        self.nodes.push(Node {
            replica: Replica::new(name),
            role: Role::default(),
            roles: 0,
            gate: Gate::new(self.now, move || flag.store(true, Relaxed)),
            attention,
            urgent: false,
            due: None,
            sample_due: None,
            held: VecDeque::new(),
            observed: self.workload.view(),
            desired: 0,
            events: Vec::new(),
            alive: true,
            frozen: None,
            isolated_until: self.now,
            unready: (self.now, self.now),
            in_service: None,
            looping: true,
        });
        let node = self.nodes.len() - 1;
        let start = self.now + self.span(1..=30);
        self.at(start, Some(node), move |world| world.tick(node));
        self.poll_soon(node);
    }

    fn tick(&mut self, node: usize) {
        self.nodes[node].replica.tick(self.now);
        self.poll(node);
        self.at(self.now + BEAT, Some(node), move |world| world.tick(node));
    }

    /// Does what the last action has left to do.
    pub fn follow_up(&mut self, index: usize) {
        while let Some((_, ticket)) = self.nodes[index].held.front_mut()
            && let Some(verdict) = ticket.try_take()
        {
            let (request, _) = self.nodes[index].held.pop_front().unwrap();
            self.forward(request, verdict.unwrap());
        }
        let (now, node) = (self.now, &mut self.nodes[index]);
        if node.replica.is_welcomed() {
            node.in_service.get_or_insert(now + ms(300));
        }
        let news = node.replica.take_news().unwrap_or_default();
        let called = node.attention.swap(false, Relaxed);
        let pause = [
            (news.all || !news.ordered.is_empty()).then_some(0),
            (called && (node.urgent || node.sample_due.is_none())).then_some(0),
            (called || !news.reported.is_empty()).then_some(20),
        ];
        if let Some(pause) = pause.into_iter().flatten().min() {
            self.step_by(index, now + ms(pause));
        }
        self.transmit(index);
    }

    pub fn step_by(&mut self, node: usize, when: Instant) {
        if self.nodes[node].due.is_none_or(|due| when < due) {
            self.nodes[node].due = Some(when);
            self.at(when, Some(node), move |world| {
                if world.nodes[node].due.take_if(|due| *due == when).is_some() {
                    world.step(node);
                }
            });
        }
    }

    pub fn step(&mut self, index: usize) {
        let (now, scaling, node) = (self.now, &self.scaling, &mut self.nodes[index]);
        let (key, observed) = (Key("shop".into()), &node.observed.0);
        node.roles += u32::from(node.role.assume(&node.replica));
        let load = node.gate.load(now);
        let sample = node.sample_due.take_if(|due| now >= *due).map(|_| node.gate.sample(now));
        let input = ScalerInput {
            scaling,
            workload: observed,
            template: 0,
            load: &load,
            all_heard: true,
            app_blocker: None,
            unconfirmed: &[],
            retiring: false,
        };
        let mut plan = node.role.step(now, (&mut node.replica, &key), &input, sample);
        let terms = node.replica.terms(now, &key);
        terms.impose(&mut plan, observed);
        let update = GateUpdate {
            pods: &observed.pods,
            desired: plan.desired,
            draining: &plan.draining,
            shares: Some(&terms.shares),
            scaling,
            hold: &Hold::default(),
            closed: None,
        };
        let paced_until = node.gate.update(now, &update);
        let report = Report::new(node.gate.load(now), scaling, observed, &plan);
        let report = Report { sample, waking: node.role.is_waking(), ..report };
        let posted = node.replica.post(now, &key, report);

        (node.urgent, node.desired) = (posted.urgent, plan.desired);
        node.events.append(&mut plan.events);
        node.sample_due = plan.next.map(|_| node.sample_due.unwrap_or(now + ms(1000)));
        let next = [plan.next, paced_until, posted.next, node.sample_due];
        if let Some(next) = next.into_iter().flatten().min() {
            self.step_by(index, next.max(now));
        }
        if let Some(change) = plan.write {
            self.write(index, change);
        }
    }
}

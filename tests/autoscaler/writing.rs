//! Writes that fail, and other writers.

use wakegate::autoscaler::{Event, WriteOutcome};

use crate::rig::{NONE, Rig};

#[test]
fn one_write_is_open_at_a_time() {
    let mut rig = Rig::deployment("target: 1", 0);
    (rig.answer, rig.load.held) = (None, 1);
    rig.step();
    rig.load.held = 5;
    rig.pass(3.0);
    assert_eq!((rig.scales(), rig.plan.desired), (vec![1], 5));
}

#[test]
fn a_failed_wake_is_retried_with_backoff_until_it_stands() {
    for (answer, at_once) in [(WriteOutcome::Refused, 1), (WriteOutcome::Conflict, 4)] {
        let mut rig = Rig::deployment("{}", 0);
        (rig.answer, rig.load.held) = (Some(answer), 1);
        rig.step();
        assert_eq!(rig.writes.len(), at_once);
        rig.pass(60.0);
        assert!((15..25).contains(&rig.writes.len()), "{} writes", rig.writes.len());
        rig.answer = Some(WriteOutcome::Done);
        rig.pass(4.0);
        assert_eq!(rig.workload.scale, Some(1));
    }
}

#[test]
fn the_victims_of_an_unanswered_write_stay_out_while_it_may_land() {
    for lands in [true, false] {
        let mut rig = Rig::deployment("scaleToZeroAfter: 1s", 1);
        rig.answer = Some(WriteOutcome::Unanswered);
        rig.pass(1.0);
        (rig.answer, rig.load.held) = (Some(WriteOutcome::Done), 1);
        rig.pass(9.0);
        assert_eq!((rig.scales(), rig.draining()), (vec![0], vec![0]));
        if lands {
            rig.workload.scale = Some(0);
            rig.pass(1.5);
            assert_eq!(rig.events, [Event::Slept]);
            assert_eq!(rig.workload.scale, Some(1));
            assert_eq!(rig.draining(), [0]);
        } else {
            rig.pass(1.0);
            assert_eq!(rig.draining(), NONE);
        }
    }
}

#[test]
fn those_victims_stay_out_for_as_long_as_the_backend_says_that_it_can_land() {
    let mut rig = Rig::deployment("scaleToZeroAfter: 1s", 1);
    (rig.answer, rig.workload.write_in_doubt) = (Some(WriteOutcome::Unanswered), true);
    rig.pass(1.0);
    rig.load.held = 1;
    rig.pass(60.0);
    assert_eq!((rig.scales(), rig.draining()), (vec![0], vec![0]));
    rig.workload.write_in_doubt = false;
    rig.pass(2.0);
    assert_eq!(rig.draining(), NONE);
}

/// Puts the scale back to `scale` ten times a second.
fn insist(rig: &mut Rig, scale: u32, seconds: u32) {
    for _ in 0..seconds * 10 {
        rig.workload.scale = Some(scale);
        rig.pass(0.1);
    }
}

#[test]
fn a_rival_that_restores_the_scale_is_given_way_to() {
    let mut rig = Rig::deployment("scaleToZeroAfter: 1s", 2);
    rig.workload.other_writers = vec!["argocd-controller".into()];
    insist(&mut rig, 2, 3600);
    assert!((3..15).contains(&rig.writes.len()), "{} writes", rig.writes.len());
    assert_eq!(rig.draining(), NONE);
    rig.says("someone else keeps putting the scale back");
    rig.says("argocd-controller");
}

#[test]
fn floors_and_held_requests_are_restored_within_seconds_whatever_a_rival_does() {
    for (spec, held, writes) in [("minScale: 1", 0, 18..=22), ("{}", 1, 54..=62)] {
        let mut rig = Rig::deployment(spec, 0);
        rig.load.held = held;
        insist(&mut rig, 0, 60);
        assert!(writes.contains(&rig.writes.len()), "{} writes", rig.writes.len());
    }
}

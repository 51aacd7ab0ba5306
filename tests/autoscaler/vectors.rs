//! Knative's own numbers, from vectors.json.

use std::time::{Duration, Instant};

use serde_json::Value;
use wakegate::app::{Sample, Scaling, ScalingSpec};
use wakegate::autoscaler::{Averages, DecisionInput, History, Kpa, Window, decide};
use wakegate::gate::Gate;

#[test]
fn every_vector_passes() {
    let file: Value = serde_json::from_str(include_str!("vectors.json")).unwrap();
    let vectors = file["vectors"].as_array().unwrap();
    assert_eq!(vectors.len(), 24);
    for vector in vectors {
        let mut config = file["defaults"].clone();
        for (key, value) in vector["config"].as_object().into_iter().flatten() {
            config[key] = value.clone();
        }
        let tolerance = number(&file["tolerance"]);
        let steps = vector["steps"].as_array().unwrap();
        let case = Case { vector, steps, config, tolerance, origin: Instant::now() };
        match vector["kind"].as_str().unwrap() {
            "window" => case.window(),
            "target" => case.target(),
            "meter" => case.meter(),
            "decide" => case.decide(),
            "trace" => case.trace(),
            kind => panic!("unknown kind {kind}"),
        }
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn whole(value: &Value) -> u32 {
    number(value) as u32
}

struct Case<'a> {
    vector: &'a Value,
    steps: &'a [Value],
    config: Value,
    tolerance: f64,
    origin: Instant,
}

impl Case<'_> {
    fn at(&self, seconds: &Value) -> Instant {
        self.origin + Duration::from_secs_f64(number(seconds))
    }

    fn expect(&self, step: &Value, field: &str, got: f64) {
        let close = (got - number(&step[field])).abs() <= self.tolerance;
        assert!(close, "{}: {field} is {got} at {step}", self.vector["name"]);
    }

    fn window(&self) {
        let size = whole(&self.config["window_s"]).into();
        let averaging = serde_json::from_value(self.config["algorithm"].clone()).unwrap();
        let mut window = Window::default();
        for step in self.steps {
            let second = whole(&step["t"]).into();
            match step["record"].as_f64() {
                Some(value) => window.record(second, value, size),
                None => self.expect(step, "want", window.average(second, size, averaging)),
            }
        }
    }

    fn target(&self) {
        for step in self.steps {
            let spec = ScalingSpec {
                metric: serde_json::from_value(step["metric"].clone()).unwrap(),
                concurrency_limit: Some(whole(&step["container_concurrency"])),
                target: step["target"].as_f64(),
                target_utilization: step["utilization_percent"].as_f64(),
                ..ScalingSpec::default()
            };
            let mut scaling = spec.with_defaults();
            if scaling.target == 1.0 && spec.target_utilization.is_none() {
                // wakegate's one different default: a request does not ask for two pods.
                assert_eq!(scaling.load_per_pod(), 1.0);
                scaling.target_utilization = Scaling::default().target_utilization;
            }
            self.expect(step, "want", scaling.load_per_pod());
        }
    }

    fn meter(&self) {
        let gate = Gate::new(self.origin, || {});
        for step in self.steps {
            let period = self.at(&step["from"])..self.at(&step["to"]);
            let requests = self.vector["requests"].as_array().unwrap();
            let times = |end: usize| {
                let times = requests.iter().map(move |request| self.at(&request[end]));
                times.filter(|at| period.contains(at))
            };
            times(0).for_each(|at| gate.arrive(at));
            times(1).for_each(|at| gate.leave(at, None));
            let sample = gate.sample(period.end);
            self.expect(step, "want", sample.concurrency);
            self.expect(step, "want_count", sample.arrivals.into());
        }
    }

    fn scaling(&self) -> Scaling {
        let get = |key: &str| number(&self.config[key]);
        Scaling {
            target: get("target"),
            target_utilization: 100.0,
            window: Duration::from_secs_f64(get("stable_window_s")),
            panic_window_percentage: 100.0 * get("panic_window_s") / get("stable_window_s"),
            panic_threshold_percentage: 100.0 * get("panic_threshold"),
            max_scale_up_rate: get("max_scale_up_rate"),
            max_scale_down_rate: get("max_scale_down_rate"),
            scale_down_delay: Duration::from_secs_f64(get("scale_down_delay_s")),
            activation_scale: get("activation_scale") as u32,
            min_scale: get("min_scale") as u32,
            max_scale: Some(get("max_scale") as u32).filter(|max| *max > 0).unwrap_or(u32::MAX),
            ..Scaling::default()
        }
    }

    /// Checks a tick's result as Knative bounds it, and as wakegate does.
    fn check(&self, step: &Value, kpa: &Kpa, situation: DecisionInput) {
        let (scaling, name) = (self.scaling(), &self.vector["name"]);
        let knative = situation.want.map(|want| want.clamp(scaling.min_scale, scaling.max_scale));
        assert_eq!(Value::from(knative), step["want"], "{name} at {step}");
        if let Some(panicking) = step["panicking"].as_bool() {
            assert_eq!(kpa.is_panicking(), panicking, "{name} at {step}");
        }
        // The vectors have no idle clock: it has run out once Knative's result is below the floor.
        let idle = situation.want.is_some_and(|want| want < scaling.activation_scale.max(1));
        let ours = Value::from(decide(&scaling, DecisionInput { idle, ..situation }).scale);
        let allowed = step["product_allows"].as_array();
        let right = allowed.map_or(ours == step["want"], |allowed| allowed.contains(&ours));
        assert!(right, "{name}: wakegate gives {ours} at {step}");
    }

    fn decide(&self) {
        let mut kpa = Kpa::default();
        kpa.adopt(self.origin, whole(&self.config["ready_at_start"]));
        for step in self.steps {
            let ready = whole(&step["ready"]);
            let want = step["stable"].as_f64().map(|stable| {
                let load = Averages { stable, panic: number(&step["panic"]) };
                kpa.tick(self.at(&step["t"]), &self.scaling(), ready, load)
            });
            let current = step.get("replicas").map_or(ready, whole);
            let open = step.get("in_flight").map_or(0, whole);
            self.check(
                step,
                &kpa,
                DecisionInput { want, current, open, ..DecisionInput::default() },
            );
        }
    }

    fn trace(&self) {
        let (scaling, period) = (self.scaling(), Duration::from_secs(1));
        let (mut history, mut kpa) = (History::new(self.origin, scaling.metric), Kpa::default());
        let mut current = 0;
        for t in 0..=whole(&self.steps.last().unwrap()["t"]) {
            let run = |name: &str| {
                let runs = self.vector[name].as_array().unwrap();
                whole(&runs.iter().rfind(|run| whole(&run[0]) <= t).unwrap()[1])
            };
            // A sample is recorded at the end of its second.
            let (now, open) = (self.origin + period * (t + 1), run("load"));
            let sample = Sample { period, concurrency: open.into(), ..Sample::default() };
            history.record(now, &scaling, &sample);
            if t % 2 == 1 {
                continue;
            }
            let load = history.averages(now, &scaling).unwrap();
            let want = Some(kpa.tick(now, &scaling, run("ready"), load));
            let situation = DecisionInput { want, current, open, ..DecisionInput::default() };
            if let Some(step) = self.steps.iter().find(|step| step["t"] == t) {
                self.expect(step, "want_stable", load.stable);
                self.expect(step, "want_panic", load.panic);
                self.check(step, &kpa, situation);
            }
            current = decide(&scaling, situation).scale;
        }
    }
}

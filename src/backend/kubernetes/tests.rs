use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::ports::{self, PortError};
use super::probe_plan::{ProbePlan, ProbePlanner};
use super::start_failures::StartFailures;
use crate::app::{PortRef, Protocol, Readiness, Revision};
use crate::cluster::Pod;
use crate::upstream::probe::{Check, Probe};

fn pod(spec: Value, status: Value) -> Pod {
    serde_json::from_value(json!({"metadata": {"name": "p"}, "spec": spec, "status": status}))
        .unwrap()
}

/// A container on port 80, with `extra` fields.
fn app(mut extra: Value) -> Value {
    extra["name"] = "app".into();
    extra["ports"] = json!([{"name": "web", "containerPort": 80}]);
    extra
}

fn running(names: &[&str]) -> Value {
    let statuses: Vec<_> =
        names.iter().map(|name| json!({"name": name, "state": {"running": {}}})).collect();
    json!({"containerStatuses": statuses})
}

fn planner<'a>(pod: &'a Pod, revision: &'a Revision) -> ProbePlanner<'a> {
    ProbePlanner { pod, port: ports::choose(pod, revision).unwrap(), revision, refused: false }
}

fn starting_plan(spec: Value, status: Value) -> Option<ProbePlan> {
    planner(&pod(spec, status), &Revision::default()).while_starting()
}

fn targets(probes: &[Probe]) -> Vec<String> {
    let describe = |probe: &Probe| match &probe.check {
        Check::Tcp { .. } => format!("tcp {}", probe.port),
        Check::Http(get) => format!("http {} {}", probe.port, get.path),
        Check::Grpc { service } => format!("grpc {} {service}", probe.port),
    };
    probes.iter().map(describe).collect()
}

#[test]
fn http_and_grpc_probes_of_every_container_run_without_their_delay() {
    let http = json!({"httpGet": {"port": "web", "path": "up", "host": "elsewhere"}, "initialDelaySeconds": 30});
    let spec = json!({
        "containers": [app(json!({"readinessProbe": http, "startupProbe": {"httpGet": {"port": 81}}}))],
        "initContainers": [
            {"name": "mesh", "restartPolicy": "Always", "readinessProbe": {"grpc": {"port": 90, "service": "m"}}},
            {"name": "setup"},
        ],
    });
    let plan = starting_plan(spec, json!({})).unwrap();
    assert_eq!(plan.delay, Duration::ZERO);
    assert_eq!(targets(&plan.startup), ["http 81 /"]);
    assert_eq!(targets(&plan.readiness), ["http 80 /up", "grpc 90 m"]);
}

#[test]
fn a_tcp_probe_keeps_its_delay_from_when_the_container_runs() {
    let probe = json!({"tcpSocket": {"port": 80}, "initialDelaySeconds": 7});
    let spec = json!({"containers": [app(json!({"readinessProbe": probe}))]});
    assert_eq!(starting_plan(spec.clone(), json!({})), None);
    assert_eq!(starting_plan(spec, running(&["app"])).unwrap().delay, Duration::from_secs(7));
}

#[test]
fn a_tcp_probe_that_istio_has_rewritten_keeps_its_delay() {
    let replaced = json!({"/tcp": {"tcpSocket": {"port": 80}}, "/http": {"httpGet": {"port": 80}}});
    let env = json!([{"name": "ISTIO_KUBE_APP_PROBERS", "value": replaced.to_string()}]);
    for (path, delay) in [("/tcp", 7), ("/http", 0)] {
        let probe = json!({"httpGet": {"port": 15020, "path": path}, "initialDelaySeconds": 7});
        let proxy = json!({"name": "istio-proxy", "env": env, "ports": [{"containerPort": 15090}]});
        let spec = json!({"containers": [app(json!({"readinessProbe": probe})), proxy]});
        let plan = starting_plan(spec, running(&["app", "istio-proxy"])).unwrap();
        assert_eq!((plan.delay.as_secs(), plan.mesh_probe), (delay, None));
    }
}

#[test]
fn behind_a_mesh_a_connection_proves_nothing_even_if_kubernetes_says_ready() {
    let up = json!({"running": {"startedAt": "2026-01-01T00:00:00Z"}});
    let status = json!({"containerStatuses": [
        {"name": "app", "state": up}, {"name": "linkerd-proxy", "ready": true},
    ]});
    for extra in [json!({}), json!({"readinessProbe": {"tcpSocket": {"port": 80}}})] {
        let spec = json!({"containers": [app(extra), {"name": "linkerd-proxy"}]});
        assert_eq!(starting_plan(spec.clone(), running(&["linkerd-proxy"])), None);
        let (pod, revision) = (pod(spec, status.clone()), Revision::default());
        let planner = planner(&pod, &revision);
        for plan in [planner.while_starting().unwrap(), planner.when_ready()] {
            assert!(!plan.is_empty());
            let (probe, until) = plan.mesh_probe.unwrap();
            assert_eq!(targets(&[probe]), ["http 80 /.well-known/wakegate-probe"]);
            assert_eq!(until, humantime::parse_rfc3339("2026-01-01T00:02:00Z").unwrap());
        }
    }
}

#[test]
fn what_cannot_be_checked_from_outside_is_waited_for() {
    let exec = json!({"exec": {"command": ["true"]}});
    let plain = app(json!({}));
    for spec in [
        json!({"containers": [app(json!({"readinessProbe": exec}))]}),
        json!({"containers": [app(json!({"startupProbe": exec}))]}),
        json!({"containers": [plain, {"name": "other", "readinessProbe": exec}]}),
        json!({"containers": [plain, {"name": "not-running"}]}),
        json!({"containers": [plain], "readinessGates": [{"conditionType": "a/b"}]}),
    ] {
        assert_eq!(starting_plan(spec.clone(), running(&["app", "other"])), None, "{spec}");
    }
    assert_eq!(starting_plan(json!({"containers": [plain], "hostNetwork": true}), json!({})), None);
    let node_lost = json!({"containerStatuses": [{"name": "app", "ready": true}]});
    assert_eq!(starting_plan(json!({"containers": [plain]}), node_lost), None);
}

#[test]
fn a_post_start_hook_is_waited_for_unless_it_is_a_mere_delay_before_a_real_probe() {
    let (work, delay) = (json!({"exec": {"command": ["true"]}}), json!({"sleep": {"seconds": 9}}));
    let (http, tcp) = (json!({"httpGet": {"port": 80}}), json!({"tcpSocket": {"port": 80}}));
    for (hook, probe, waits) in [(&work, &http, true), (&delay, &tcp, true), (&delay, &http, false)]
    {
        let container = app(json!({"lifecycle": {"postStart": hook}, "readinessProbe": probe}));
        let spec = json!({"containers": [container]});
        assert_eq!(starting_plan(spec.clone(), json!({})).is_none(), waits, "{spec}");
        assert!(starting_plan(spec, running(&["app"])).is_some());
    }
}

#[test]
fn what_the_kubelet_has_seen_pass_is_not_waited_for_again() {
    let exec = json!({"exec": {"command": ["true"]}});
    let spec = json!({
        "containers": [app(json!({"startupProbe": exec})), {"name": "other", "readinessProbe": exec}],
        "readinessGates": [{"conditionType": "a/b"}],
    });
    let status = json!({
        "conditions": [{"type": "a/b", "status": "True"}],
        "containerStatuses": [{"name": "app", "started": true}, {"name": "other", "ready": true}],
    });
    assert_eq!(targets(&starting_plan(spec, status).unwrap().readiness), ["tcp 80"]);
}

#[test]
fn a_ready_pod_is_checked_only_for_what_kubernetes_did_not_check() {
    let plain = Revision::default();
    let own = Revision { readiness: Some(Readiness { path: "/own".into() }), ..plain.clone() };
    let unprobed = pod(json!({"containers": [app(json!({}))]}), json!({}));
    let probe = json!({"readinessProbe": {"httpGet": {"port": 81, "path": "/k"}}});
    let probed = pod(json!({"containers": [app(probe)]}), json!({}));
    let checks = |planner: ProbePlanner<'_>| targets(&planner.when_ready().readiness);

    assert_eq!(checks(planner(&unprobed, &plain)), ["tcp 80"]);
    assert_eq!(checks(planner(&probed, &plain)), [""; 0]);
    assert_eq!(checks(planner(&probed, &own)), ["http 80 /own"]);
    let refused = ProbePlanner { refused: true, ..planner(&probed, &plain) };
    assert_eq!(checks(refused), ["tcp 80", "http 81 /k"]);
    let starting = planner(&probed, &own).while_starting().unwrap();
    assert_eq!(targets(&starting.readiness), ["http 80 /own"]);
}

#[test]
fn the_port_is_found_by_number_by_name_or_as_the_only_one() {
    let with = |ports: Value, wanted: Option<PortRef>| {
        let sidecar =
            json!({"name": "mesh", "restartPolicy": "Always", "ports": [{"containerPort": 15090}]});
        let pod =
            pod(json!({"containers": [{"ports": ports}], "initContainers": [sidecar]}), json!({}));
        let port = ports::choose(&pod, &Revision { port: wanted, ..Revision::default() })?;
        Ok((port.number, port.protocol))
    };
    let name = |name: &str| Some(PortRef::Name(name.into()));
    let two = json!([{"containerPort": 80}, {"containerPort": 90, "name": "grpc"}]);
    let one = json!([{"containerPort": 80}, {"containerPort": 53, "protocol": "UDP"}]);

    assert_eq!(with(one, None), Ok((80, Protocol::Http1)));
    assert_eq!(with(two.clone(), name("grpc")), Ok((90, Protocol::H2c)));
    assert_eq!(with(two.clone(), Some(PortRef::Number(7))), Ok((7, Protocol::Http1)));
    assert_eq!(with(two.clone(), name("web")), Err(PortError::Unknown("web".into())));
    assert_eq!(with(two, None), Err(PortError::Several("80, 90".into())));
    let bare = pod(json!({"containers": [{}]}), json!({}));
    assert_eq!(ports::choose(&bare, &Revision::default()), Err(PortError::None));
}

fn in_state(restarts: u32, state: Value) -> Pod {
    let last = if restarts > 0 { json!({"terminated": {"exitCode": 3}}) } else { json!({}) };
    let status =
        json!({"name": "app", "restartCount": restarts, "state": state, "lastState": last});
    pod(json!({"containers": [app(json!({}))]}), json!({"containerStatuses": [status]}))
}

#[test]
fn a_start_has_failed_after_two_exits_and_the_exit_of_a_pod_that_served_is_not_one() {
    let now = Instant::now();
    let up = |restarts| in_state(restarts, json!({"running": {}}));
    let down = |restarts| in_state(restarts, json!({"terminated": {"exitCode": 3}}));
    let mut starts = StartFailures::new(&up(0));
    assert_eq!(starts.failure(now, &down(0)), None);
    assert_eq!(starts.failure(now, &up(1)), None);
    let failure = starts.failure(now, &down(1)).unwrap();
    assert_eq!(failure, "crash loop: container app exited with code 3");
    assert!(starts.failure(now, &up(2)).is_some());

    starts.observe(now, &up(2), true);
    assert_eq!(starts.failure(now, &down(2)), None);
    assert_eq!(starts.failure(now, &down(3)), None);
    assert!(starts.failure(now, &down(4)).is_some());
    assert_eq!(StartFailures::new(&up(40)).failure(now, &up(40)), None);
}

#[test]
fn a_container_outlives_its_failed_starts_until_it_exits_too() {
    let began = Instant::now();
    let at = |seconds| began + Duration::from_secs(seconds);
    let exit = |from: &str, seconds: u32| {
        let to = format!("2026-01-01T00:00:{seconds:02}Z");
        json!({"terminated": {"exitCode": 3, "startedAt": from, "finishedAt": to}})
    };
    let down = |restarts, seconds| in_state(restarts, exit("2026-01-01T00:00:00Z", seconds));
    let up = |restarts| in_state(restarts, json!({"running": {}}));
    let mut starts = StartFailures::new(&up(0));
    starts.observe(at(8), &down(0, 8), false);
    starts.observe(at(20), &in_state(1, exit("1970-01-01T00:00:00Z", 20)), false);
    assert!(!starts.is_outlived(at(999)));

    starts.observe(at(40), &up(2), false);
    starts.observe(at(45), &up(2), false);
    assert_eq!(starts.deadline(), Some(at(52) + Duration::from_millis(500)));
    assert_eq!([52, 53].map(|seconds| starts.is_outlived(at(seconds))), [false, true]);
    assert!(starts.failure(at(53), &up(2)).is_some());

    starts.observe(at(80), &down(2, 40), false);
    assert!(!starts.is_outlived(at(999)));
    starts.observe(at(100), &up(3), false);
    assert_eq!([152, 153].map(|seconds| starts.is_outlived(at(seconds))), [false, true]);
}

#[test]
fn an_image_pull_is_an_obstacle_until_it_has_had_its_second_attempt() {
    let now = Instant::now();
    let pulling = |reason| in_state(0, json!({"waiting": {"reason": reason, "message": "m"}}));
    let mut starts = StartFailures::new(&pulling("ContainerCreating"));
    starts.observe(now, &pulling("ErrImagePull"), false);
    let pod = pulling("ImagePullBackOff");
    starts.observe(now + Duration::from_secs(1), &pod, false);
    assert_eq!(starts.obstacle(&pod).unwrap(), "image pull failed: m");
    assert_eq!(starts.failure(now + Duration::from_secs(9), &pod), None);
    assert_eq!(starts.failure(now + Duration::from_secs(12), &pod), starts.obstacle(&pod));
}

#[test]
fn a_pod_that_is_found_stuck_has_had_its_attempts_unless_it_is_new() {
    let state = json!({"waiting": {"reason": "ImagePullBackOff", "message": "m"}});
    let statuses = json!([{"name": "app", "state": state}]);
    for (age, failed) in [(0, false), (60, true)] {
        let began = humantime::format_rfc3339_seconds(SystemTime::now() - Duration::from_secs(age));
        let status = json!({"startTime": began.to_string(), "containerStatuses": statuses});
        let pod = pod(json!({"containers": [app(json!({}))]}), status);
        let mut starts = StartFailures::new(&pod);
        starts.observe(Instant::now(), &pod, false);
        assert_eq!(starts.failure(Instant::now(), &pod).is_some(), failed);
    }
}

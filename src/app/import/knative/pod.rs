//! Writes into a pod what Knative's controller and sidecar would have given it.

use k8s_openapi::api::core::v1::{
    Container, ContainerPort, EnvVar, LifecycleHandler, PodSpec, Probe, SleepAction,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

const DEFAULT_PORT: i32 = 8080;
/// Knative's sidecar holds SIGTERM back until it has seen no request for this long.
const DRAIN_SECONDS: u32 = 30;

pub struct Names<'a> {
    pub service: &'a str,
    pub revision: &'a str,
}

/// Where the pod takes requests.
pub struct Serving {
    pub port: i32,
    pub h2c: bool,
}

/// A field below the pod's spec, and a message about it.
pub type FieldNote = (String, &'static str);

/// `timeout` is the longest that a request may take, in seconds.
pub fn complete(
    pod: &mut PodSpec,
    names: &Names<'_>,
    timeout: u32,
    notes: &mut Vec<FieldNote>,
) -> Result<Serving, FieldNote> {
    let main = serving_container(&pod.containers)?;
    let serving = declare_port(&mut pod.containers[main]);
    let wait = timeout.min(DRAIN_SECONDS);
    let several = pod.containers.len() > 1;
    for (index, container) in pod.containers.iter_mut().enumerate() {
        if container.image.as_ref().is_none_or(String::is_empty) {
            return Err((format!("containers[{index}].image"), "is required; add it"));
        }
        if container.name.is_empty() {
            let number = if several { format!("-{index}") } else { String::new() };
            container.name = format!("user-container{number}");
        }
        let port = (index == main).then(|| ("PORT", serving.port.to_string()));
        let identity = [
            ("K_SERVICE", names.service),
            ("K_CONFIGURATION", names.service),
            ("K_REVISION", names.revision),
        ];
        let env = container.env.get_or_insert_default();
        for (name, value) in port.into_iter().chain(identity.map(|(n, v)| (n, v.to_owned()))) {
            let ours = EnvVar { name: name.into(), value: Some(value), ..EnvVar::default() };
            match env.iter().position(|variable| variable.name == name) {
                Some(at) if env[at] != ours => {
                    let why = "is replaced, since Knative sets this variable itself";
                    notes.push((format!("containers[{index}].env[{at}]"), why));
                    env[at] = ours;
                }
                Some(_) => {}
                None => env.push(ours),
            }
        }
        // Every container waits: the serving one may need the others until its last request ends.
        container.lifecycle.get_or_insert_default().pre_stop.get_or_insert_with(|| {
            let sleep = Some(SleepAction { seconds: wait.into() });
            LifecycleHandler { sleep, ..LifecycleHandler::default() }
        });
    }

    let Container { readiness_probe, liveness_probe, startup_probe, .. } =
        &mut pod.containers[main];
    readiness_probe.get_or_insert_default();
    for probe in [readiness_probe, liveness_probe, startup_probe].into_iter().flatten() {
        default_probe_port(probe, serving.port);
    }
    pod.termination_grace_period_seconds.get_or_insert(i64::from(wait) + i64::from(timeout));
    pod.enable_service_links.get_or_insert(false);
    Ok(serving)
}

fn serving_container(containers: &[Container]) -> Result<usize, FieldNote> {
    let ports = containers.iter().enumerate();
    let ports = ports.flat_map(|(index, c)| c.ports.iter().flatten().map(move |_| index));
    match (&ports.collect::<Vec<_>>()[..], containers.len()) {
        (_, 0) => Err(("containers".into(), "is required; add a container with an image")),
        ([], 1) => Ok(0),
        ([], _) => Err(("containers".into(), "none has a port; add one to the one that serves")),
        ([only], _) => Ok(*only),
        ([_, second, ..], _) => Err((
            format!("containers[{second}].ports"),
            "Knative takes one port in all; keep only the one that serves requests",
        )),
    }
}

fn declare_port(container: &mut Container) -> Serving {
    let mut port = container.ports.take().into_iter().flatten().next().unwrap_or_default();
    if port.container_port == 0 {
        port.container_port = DEFAULT_PORT;
    }
    let name = port.name.take().filter(|name| !name.is_empty()).unwrap_or("user-port".into());
    let serving = Serving { port: port.container_port, h2c: name == "h2c" };
    container.ports = Some(vec![ContainerPort { name: Some(name), ..port }]);
    serving
}

/// Knative lets a probe leave out its port, or even its check, and shows a missing port as 0.
fn default_probe_port(probe: &mut Probe, port: i32) {
    if probe.exec.is_none() && probe.grpc.is_none() && probe.http_get.is_none() {
        probe.tcp_socket.get_or_insert_default();
    }
    let http = probe.http_get.as_mut().map(|check| &mut check.port);
    for target in http.into_iter().chain(probe.tcp_socket.as_mut().map(|check| &mut check.port)) {
        // Kubernetes would take a number in quotes for a name, and refuse it.
        if let IntOrString::String(name) = target
            && let Ok(number) = name.parse()
        {
            *target = IntOrString::Int(number);
        }
        if *target == IntOrString::Int(0) {
            *target = IntOrString::Int(port);
        }
    }
    if let Some(check) = probe.grpc.as_mut().filter(|check| check.port == 0) {
        check.port = port;
    }
}

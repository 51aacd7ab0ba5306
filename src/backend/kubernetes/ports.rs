//! Chooses the port of a pod that gets the requests.

use crate::app::{Port, PortRef, Revision};
use crate::cluster::{Container, Pod, Role};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum PortError {
    #[error("the pod declares no port; set the revision's `port` to the number it listens on")]
    None,
    #[error("the pod has several ports ({0}); set the revision's `port` to one of them")]
    Several(String),
    #[error("the pod has no port named {0}; name one so, or set the revision's `port` to a number")]
    Unknown(String),
}

/// The containers that run while the pod serves.
pub(super) fn long_running(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.containers.iter().filter(|container| container.role != Role::Init)
}

pub(super) fn named<'a>(containers: impl Iterator<Item = &'a Container>) -> Vec<(String, u16)> {
    let ports = containers.flat_map(|container| &container.ports);
    ports.filter_map(|(name, number)| Some((name.clone()?, *number))).collect()
}

pub(super) fn choose(pod: &Pod, revision: &Revision) -> Result<Port, PortError> {
    let wanted = revision.port.clone().map_or_else(|| only(pod).map(PortRef::Number), Ok)?;
    let port = Port::find(&wanted, &named(long_running(pod))).ok_or_else(|| {
        PortError::Unknown(match wanted {
            PortRef::Name(name) => name,
            PortRef::Number(number) => number.to_string(),
        })
    })?;
    Ok(Port { protocol: revision.protocol.unwrap_or(port.protocol), ..port })
}

/// Returns the pod's only port. Sidecars are often injected, so their ports count only if there is
/// no other.
fn only(pod: &Pod) -> Result<u16, PortError> {
    let of = |role| {
        let containers = pod.containers.iter().filter(move |container| container.role == role);
        let mut numbers: Vec<_> = containers.flat_map(|c| &c.ports).map(|port| port.1).collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    };
    match [Role::Main, Role::Sidecar].into_iter().map(of).find(|all| !all.is_empty()).as_deref() {
        None => Err(PortError::None),
        Some([number]) => Ok(*number),
        Some(all) => {
            let all: Vec<_> = all.iter().map(u16::to_string).collect();
            Err(PortError::Several(all.join(", ")))
        }
    }
}

/// Returns the container that declares `port`, or else the only main container.
pub(super) fn server(pod: &Pod, port: u16) -> Option<&Container> {
    let mut main = pod.containers.iter().filter(|container| container.role == Role::Main);
    let only_main = main.next().filter(|_| main.next().is_none());
    long_running(pod).find(|c| c.ports.iter().any(|(_, number)| *number == port)).or(only_main)
}

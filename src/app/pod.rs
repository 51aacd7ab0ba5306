//! A pod, a local process or a fixed endpoint: one place a request can go.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{PortRef, Protocol};

/// An id is never reused, unlike a name or an address. In Kubernetes it is the pod's UID.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodId(pub Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub id: PodId,
    pub name: Arc<str>,
    /// The address is always known while the pod is [`PodState::Ready`].
    pub address: Option<Address>,
    pub state: PodState,
    /// Whether Kubernetes calls it Ready too. A scale-down deletes the other pods first.
    pub confirmed: bool,
    /// Only the pods of a StatefulSet have an ordinal.
    pub ordinal: Option<u32>,
    /// The pod has been found ready this many times. A pod that refused a connection gets no
    /// requests until this changes.
    pub admissions: u32,
}

impl Pod {
    pub fn ready(name: &str, address: Address) -> Self {
        Self {
            id: PodId(name.into()),
            name: name.into(),
            address: Some(address),
            state: PodState::Ready,
            confirmed: true,
            ordinal: None,
            admissions: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodState {
    /// The pod is starting, or failing its probe.
    Unready,
    Ready,
    /// The pod is being deleted, and no longer counts towards the scale.
    Terminating,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub ip: IpAddr,
    /// Requests go to this port unless their route names another port.
    pub port: Port,
    pub named: Vec<(String, u16)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
}

impl Address {
    pub fn new(socket: SocketAddr, protocol: Protocol) -> Self {
        Self { ip: socket.ip(), port: Port { number: socket.port(), protocol }, named: Vec::new() }
    }

    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.ip, self.port.number)
    }
}

impl Port {
    /// Finds `wanted` among a pod's named ports; a number needs no name. The protocol is the one
    /// that the port's name implies.
    pub fn find(wanted: &PortRef, named: &[(String, u16)]) -> Option<Self> {
        let (name, number) = match wanted {
            PortRef::Number(number) => {
                (named.iter().find(|(_, n)| n == number).map(|(name, _)| name), *number)
            }
            PortRef::Name(name) => (Some(name), named.iter().find(|(n, _)| n == name)?.1),
        };
        let protocol = match name.map(String::as_str) {
            Some("h2c" | "grpc") => Protocol::H2c,
            _ => Protocol::Http1,
        };
        Some(Self { number, protocol })
    }
}

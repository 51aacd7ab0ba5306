//! The EndpointSlice that routes an App's Service to wakegate's replicas.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::addresses::Addresses;
use super::desired_service::{DesiredService, owned_by};
use super::rate_limited_queue::JobError;
use crate::cluster::{Api, NamedPort, Object, SERVICE_LABEL, Slice, Subscription, Write};

/// A NetworkPolicy may drop the connection silently, so only a refusal keeps a replica out of a
/// slice.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(250);

pub struct DesiredSlice {
    collection: String,
    metadata: Value,
    /// The name of the Service's port, which is how a slice's is matched to it.
    port_name: String,
    protocol: Option<String>,
    port: u16,
    /// The replicas' addresses, each with whether it is ready. They are `None` until known.
    addresses: Option<Vec<(IpAddr, bool)>>,
    current: Option<Rc<Slice>>,
}

impl DesiredSlice {
    pub fn new(
        desired: &DesiredService<'_>,
        service: &str,
        service_port: &NamedPort,
        port: u16,
        current: Option<Rc<Slice>>,
        slices: &Subscription<Slice>,
    ) -> Self {
        let mut metadata =
            owned_by(desired.object, &format!("{service}-{:.8}", desired.object.meta.uid));
        metadata["labels"][SERVICE_LABEL] = service.into();
        metadata["labels"]["endpointslice.kubernetes.io/managed-by"] = "wakegate.dev".into();
        Self {
            collection: slices.requests().url_path,
            metadata,
            port_name: service_port.name.clone(),
            protocol: service_port.app_protocol.clone(),
            port,
            addresses: match desired.addresses {
                Addresses::Known(addresses) => Some(addresses.clone()),
                _ => None,
            },
            current,
        }
    }

    /// Whether there is a slice with the right port, whichever replicas it names just now.
    pub fn has_right_port(&self) -> bool {
        self.current.as_ref().is_some_and(|slice| {
            matches!(&slice.ports[..], [only] if only.port == i32::from(self.port)
                && (&only.name, &only.app_protocol) == (&self.port_name, &self.protocol))
        })
    }

    fn listed(&self) -> &[(String, bool)] {
        self.current
            .as_ref()
            .filter(|_| self.has_right_port())
            .map_or(&[], |slice| &slice.endpoints)
    }

    pub fn is_due(&self) -> bool {
        self.addresses.as_ref().is_some_and(|addresses| self.write(addresses).is_some())
    }

    /// Writes the slice with the replicas that listen on the App's port, and asks for a retry if
    /// one does not listen yet.
    pub async fn apply(self, api: &Api) -> Result<(), JobError> {
        let all = self.addresses.as_deref().unwrap_or_default();
        let listens = async |&(ip, ready): &(IpAddr, bool)| {
            let known = self.listed().iter().any(|(address, _)| *address == ip.to_string());
            (known || !refuses(ip, self.port).await).then_some((ip, ready))
        };
        let listening: Vec<_> =
            join_all(all.iter().map(listens)).await.into_iter().flatten().collect();
        if let Some(write) = self.write(&listening) {
            api.write(write).await?;
        }
        if listening.len() == all.len() { Ok(()) } else { Err(JobError::NotYet) }
    }

    fn write(&self, addresses: &[(IpAddr, bool)]) -> Option<Write> {
        let written = addresses.iter().map(|(ip, ready)| (ip.to_string(), *ready));
        if self.has_right_port() && written.eq(self.listed().iter().cloned()) {
            return None;
        }
        let endpoint = |(ip, ready): &(IpAddr, bool)| {
            let conditions = json!({"ready": ready, "serving": true, "terminating": !ready});
            json!({"addresses": [ip], "conditions": conditions})
        };
        let endpoints: Value = addresses.iter().map(endpoint).collect();
        let ports =
            json!([{"name": self.port_name, "port": self.port, "appProtocol": self.protocol}]);
        if let Some(slice) = &self.current {
            let fields = [("/ports", ports), ("/endpoints", endpoints)];
            return Some(Write::set(&self.collection, slice.meta(), &fields));
        }
        // A slice's address family cannot be changed, so the slice is not created without an
        // address.
        let family = if addresses.first()?.0.is_ipv4() { "IPv4" } else { "IPv6" };
        let slice = json!({
            "metadata": self.metadata,
            "addressType": family,
            "ports": ports,
            "endpoints": endpoints,
        });
        Some(Write::create(self.collection.clone(), slice))
    }
}

async fn refuses(ip: IpAddr, port: u16) -> bool {
    let connect = timeout(CONNECT_TIMEOUT, TcpStream::connect((ip, port))).await;
    matches!(connect, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}

//! NTLM, Negotiate and similar schemes authenticate a connection rather than a request.
//!
//! A pod serves every later request on such a connection as the user who logged in, so a proxy
//! must not share it between clients (RFC 4559, section 6).

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use http::header::{AUTHORIZATION, PROXY_AUTHENTICATE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName};

use super::destination::{Destination, Selection, Target};
use super::headers::items;
use super::replay_body::ReplayReader;
use crate::gate::{Endpoint, Gate, Preference};
use crate::upstream::{Pinned, PoolKey};

/// The schemes are matched by prefix, which also covers variants such as `Nego2`. A false match
/// only keeps a connection from being shared.
const SCHEME_PREFIXES: [&[u8]; 4] = [b"ntlm", b"nego", b"kerberos", b"credssp"];

/// Whether a request uses such a scheme. `Proxy-Authorization` never reaches a pod.
pub fn has_credentials(request: &HeaderMap) -> bool {
    names_scheme(request, &AUTHORIZATION)
}

/// Whether a response, of any status, offers or continues such a scheme.
pub fn has_challenge(response: &HeaderMap) -> bool {
    names_scheme(response, &WWW_AUTHENTICATE) || names_scheme(response, &PROXY_AUTHENTICATE)
}

fn names_scheme(headers: &HeaderMap, name: &HeaderName) -> bool {
    let begins = |item: &[u8], prefix: &[u8]| {
        item.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    items(headers, name).any(|item| SCHEME_PREFIXES.iter().any(|prefix| begins(item, prefix)))
}

/// The pod connections that one client connection has authenticated, with the latest last.
#[derive(Default)]
pub struct AuthenticatedConnections(RefCell<Vec<AuthenticatedConnection>>);

struct AuthenticatedConnection {
    gate: Weak<Gate>,
    endpoint: Arc<Endpoint>,
    pool_key: PoolKey,
    connection: Pinned<ReplayReader>,
}

impl AuthenticatedConnections {
    pub fn add(
        &self,
        target: &Target,
        endpoint: Arc<Endpoint>,
        pool_key: PoolKey,
        connection: Pinned<ReplayReader>,
    ) {
        let mut entries = self.0.borrow_mut();
        entries.retain(|entry| entry.pool_key != pool_key);
        entries.push(AuthenticatedConnection {
            gate: Arc::downgrade(&target.gate),
            endpoint,
            pool_key,
            connection,
        });
    }

    /// Finds a revision of `destination` with a pod that has authenticated the client. It forgets
    /// the connections that have closed, and those whose pods get no new requests.
    pub fn find(&self, destination: &Destination) -> Option<Selection> {
        let mut entries = self.0.borrow_mut();
        entries.retain(|entry| entry.endpoint.is_open() && entry.connection.is_alive());
        entries.iter().rev().find_map(
            |AuthenticatedConnection { gate, endpoint, pool_key, .. }| {
                let target =
                    destination.targets().find(|t| Arc::as_ptr(&t.gate) == gate.as_ptr())?;
                let is_same_port =
                    destination.pool_key(endpoint, None).ok()?.socket == pool_key.socket;
                let preference = Some(Preference::Pod(endpoint.serial));
                is_same_port.then(|| Selection { target: target.clone(), preference })
            },
        )
    }

    pub fn get(&self, pool_key: &PoolKey) -> Option<Pinned<ReplayReader>> {
        let entries = self.0.borrow();
        let entry = entries.iter().find(|entry| entry.pool_key == *pool_key)?;
        Some(entry.connection.clone())
    }
}

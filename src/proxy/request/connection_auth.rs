//! AuthenticatedConnections that authenticate a connection rather than a request, such as NTLM and Negotiate.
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

/// How the names of those schemes begin, which also covers variants such as `Nego2`. A false match
/// only keeps a connection from being shared.
const SCHEME_PREFIXES: [&[u8]; 4] = [b"ntlm", b"nego", b"kerberos", b"credssp"];

/// Whether a request takes part in such a login. `Proxy-Authorization` never reaches a pod.
pub(crate) fn has_credentials(request: &HeaderMap) -> bool {
    names_scheme(request, &AUTHORIZATION)
}

/// Whether a response, of any status, offers or continues such a login.
pub(crate) fn has_challenge(response: &HeaderMap) -> bool {
    names_scheme(response, &WWW_AUTHENTICATE) || names_scheme(response, &PROXY_AUTHENTICATE)
}

fn names_scheme(headers: &HeaderMap, name: &HeaderName) -> bool {
    let begins = |item: &[u8], prefix: &[u8]| {
        item.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    items(headers, name).any(|item| SCHEME_PREFIXES.iter().any(|prefix| begins(item, prefix)))
}

/// The pod connections that one client connection has logged in on, the latest last.
#[derive(Default)]
pub(crate) struct AuthenticatedConnections(RefCell<Vec<AuthenticatedConnection>>);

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
        let mut logins = self.0.borrow_mut();
        logins.retain(|login| login.pool_key != pool_key);
        logins.push(AuthenticatedConnection {
            gate: Arc::downgrade(&target.gate),
            endpoint,
            pool_key,
            connection,
        });
    }

    /// The revision and the pod where the client is logged in, among those of `destination`. A
    /// login ends here if its connection has closed or its pod gets no new requests.
    pub fn find(&self, destination: &Destination) -> Option<Selection> {
        let mut logins = self.0.borrow_mut();
        logins.retain(|login| login.endpoint.is_open() && login.connection.is_alive());
        logins.iter().rev().find_map(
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

    pub fn connection_to(&self, pool_key: &PoolKey) -> Option<Pinned<ReplayReader>> {
        let logins = self.0.borrow();
        let login = logins.iter().find(|login| login.pool_key == *pool_key)?;
        Some(login.connection.clone())
    }
}

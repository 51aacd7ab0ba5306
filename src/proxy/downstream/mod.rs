pub(super) mod http1;
pub(super) mod http2;
pub(super) mod listener;
pub(super) mod service_listener;
pub(super) mod socket;
pub(super) mod tls;
pub(super) mod worker;
pub(super) mod workers;

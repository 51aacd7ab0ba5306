//! What passes through the proxy, and what does not.

mod backlog;
mod backpressure;
#[cfg(target_os = "linux")]
mod bad_pods;
mod bad_requests;
mod bad_responses;
mod cancellation;
mod connection_auth;
mod expect;
mod grpc;
mod headers;
mod http2_extensions;
mod kit;
mod limits;
mod loops;
mod pairings;
mod pipelining;
mod retries;
mod routing;
mod shared_connections;
mod splits;
mod streaming;
mod timeouts;
mod tls;
mod tools;
mod tunnels;
mod untidy;

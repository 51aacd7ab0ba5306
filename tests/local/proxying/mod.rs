//! What passes through the proxy, and what does not.

mod abandoned;
mod backlog;
mod bad_answers;
mod bad_requests;
mod expect;
mod grpc;
mod headers;
mod jams;
mod kit;
mod limits;
mod logins;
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

//! Finds the route for a request, and settles which App may have which route.

mod claims;
mod condition;
mod hosts;
mod normalize;
mod paths;
mod table;
#[cfg(test)]
mod tests;

pub use claims::Claims;
pub use hosts::Hosts;
pub use table::{NoMatch, Table};

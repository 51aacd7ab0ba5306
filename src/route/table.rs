//! Finds the most specific route: exact host, longest wildcard, longest path, most conditions.

use http::{HeaderMap, Method};

use super::condition::Condition;
use super::hosts::{Hosts, canonical};
use super::normalize::{self, segments};
use super::paths::Paths;
use crate::app::Route;

#[derive(Debug)]
pub struct Table<T> {
    hosts: Hosts<Paths<Entry<T>>>,
    routes: usize,
}

#[derive(Debug)]
struct Entry<T> {
    target: T,
    /// The prefix has this many segments.
    depth: usize,
    /// All entries of one route have the same number here.
    route: usize,
    strips: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Match<'t, 'p, T> {
    pub target: &'t T,
    /// This is the raw path without the matched prefix. It is empty or starts with a `/`.
    pub rest: &'p str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoMatch {
    NoRoute,
    /// Servers could read the path as belonging to another route, or as leaving a stripped prefix.
    Ambiguous,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { hosts: Hosts::default(), routes: 0 }
    }
}

impl<T: Clone> Table<T> {
    /// Adds a route of a validated App. Of two equal routes, the first stays.
    pub fn insert(&mut self, route: &Route, target: T) {
        let Ok(conditions) = Condition::of(route) else { return };
        self.routes += 1;
        for prefix in route.prefixes() {
            let prefix: Vec<_> =
                segments(prefix.as_bytes()).filter(|segment| !segment.is_empty()).collect();
            let depth = prefix.len();
            for host in &route.hosts {
                let strips = route.strip_prefix && depth > 0;
                let entry = Entry { target: target.clone(), depth, route: self.routes, strips };
                self.hosts.get_or_insert_with(host, Paths::new).insert(&prefix, &conditions, entry);
            }
        }
    }
}

impl<T> Table<T> {
    /// `host` comes without a port, and `path` without a query.
    pub fn find<'p>(
        &self,
        host: &str,
        path: &'p str,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<Match<'_, 'p, T>, NoMatch> {
        let host = canonical(host);
        // Most hosts have no route by path, and then the path need not be looked at.
        let first = self.hosts.matching(&host).next().ok_or(NoMatch::NoRoute)?;
        if !first.branches()
            && let Some(entry) = first.find(std::iter::empty(), method, headers)
        {
            return Ok(Match { target: &entry.target, rest: path });
        }

        let lookup = |path: &[u8]| {
            self.hosts.matching(&host).find_map(|paths| paths.find(segments(path), method, headers))
        };
        let entry = lookup(&normalize::literal(path)).ok_or(NoMatch::NoRoute)?;
        let rest = match entry.depth {
            0 => path,
            depth => path.match_indices('/').nth(depth).map_or("", |(at, _)| &path[at..]),
        };
        if !normalize::is_plain(path) {
            let same_route = |path: &[u8], _| lookup(path).is_some_and(|e| e.route == entry.route);
            let stays_inside = || !entry.strips || normalize::all(rest, |_, climbed| !climbed);
            if !(normalize::all(path, same_route) && stays_inside()) {
                return Err(NoMatch::Ambiguous);
            }
        }
        Ok(Match { target: &entry.target, rest })
    }
}

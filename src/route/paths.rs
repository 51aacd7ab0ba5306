//! One host's routes: a tree of path segments, with conditions at each node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use http::{HeaderMap, Method};

use super::condition::{Condition, find_value};

/// The routes that have equally many conditions and the same [`Lookup`], by the value looked up. A
/// route for each of thousands of tenants thus costs one lookup.
type Group<T> = HashMap<Box<[u8]>, Vec<(Vec<Condition>, T)>>;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lookup {
    /// The routes are looked up by the value of this header, which is their first exact one.
    Header(Box<str>),
    /// With no exact header, routes are tried in turn.
    None,
}

#[derive(Debug)]
pub(super) struct Paths<T> {
    /// This is `None` for most hosts, which have just one route.
    specific: Option<Box<Specific<T>>>,
    unconditional: Option<T>,
}

/// The routes that come before a node's unconditional one.
#[derive(Debug)]
struct Specific<T> {
    children: HashMap<Box<[u8]>, Paths<T>>,
    /// Those with the most conditions come first, and then those with an exact header.
    conditional: BTreeMap<(Reverse<usize>, Lookup), Group<T>>,
}

impl<T> Paths<T> {
    pub(super) fn new() -> Self {
        Self { specific: None, unconditional: None }
    }

    fn specific(&mut self) -> &mut Specific<T> {
        self.specific.get_or_insert_with(|| {
            Box::new(Specific { children: HashMap::default(), conditional: BTreeMap::new() })
        })
    }

    /// Whether the path has any bearing on the route.
    pub(super) fn branches(&self) -> bool {
        self.specific.as_ref().is_some_and(|specific| !specific.children.is_empty())
    }

    /// Of two equal routes, the first stays.
    pub(super) fn insert(&mut self, prefix: &[&[u8]], conditions: &[Condition], value: T) {
        let node = prefix.iter().fold(self, |node, &segment| {
            node.specific().children.entry(segment.into()).or_insert_with(Self::new)
        });
        let (lookup, wanted, others) = match conditions {
            [] => {
                node.unconditional.get_or_insert(value);
                return;
            }
            [Condition::Equals(name, wanted), others @ ..] => {
                (Lookup::Header(name.as_str().into()), wanted.clone(), others)
            }
            _ => (Lookup::None, Box::default(), conditions),
        };
        let group = node.specific().conditional.entry((Reverse(conditions.len()), lookup));
        group.or_default().entry(wanted).or_default().push((others.to_vec(), value));
    }

    /// Finds the route with the longest prefix, and among those the most conditions.
    pub(super) fn find<'p>(
        &self,
        mut segments: impl Iterator<Item = &'p [u8]>,
        method: &Method,
        headers: &HeaderMap,
    ) -> Option<&T> {
        let mut node = self;
        let mut best = node.find_here(method, headers);
        while let Some(specific) = &node.specific
            && let Some(child) = segments.next().and_then(|segment| specific.children.get(segment))
        {
            node = child;
            best = node.find_here(method, headers).or(best);
        }
        best
    }

    fn find_here(&self, method: &Method, headers: &HeaderMap) -> Option<&T> {
        let Some(specific) = &self.specific else { return self.unconditional.as_ref() };
        let conditional = specific.conditional.iter().find_map(|((_, lookup), group)| {
            let matching_route = |value: &[u8]| {
                let mut routes = group.get(value)?.iter();
                routes.find(|(others, _)| others.iter().all(|other| other.matches(method, headers)))
            };
            match lookup {
                Lookup::Header(name) => find_value(headers, name, matching_route),
                Lookup::None => matching_route(b""),
            }
        });
        conditional.map(|(_, value)| value).or(self.unconditional.as_ref())
    }
}

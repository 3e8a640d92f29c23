//! Finds routes that can never match, by asking the router itself.
//!
//! For each combination of a route's alternatives it makes the most general request: wildcards
//! become text that no route spells out. If earlier routes take even those, they take all.

use super::Verdict;
use super::conjunctions::Met;
use super::glob::ANY;
use super::pattern::REST;
use super::router::{Test, conditions};
use crate::document::{Policy, Route};

/// No policy can contain this byte.
const UNSPELLED: u8 = 3;
/// A route with more combinations gets the benefit of the doubt.
const MAX_COMBINATIONS: usize = 1024;
/// The segments that `**` is tried with. No pattern is as long as the last.
const DEPTHS: [usize; 5] = [1, 0, 2, 3, 34];

impl Policy {
    /// A route that takes `route`'s requests, if none is left for it.
    pub(crate) fn shadow_of(&self, route: &Route) -> Option<&Route> {
        let conditions = conditions(&route.matches);
        let combinations = conditions
            .iter()
            .try_fold(1_usize, |product, tests| product.checked_mul(tests.len()));
        let mut taker = None;
        for mut number in 0..combinations.filter(|count| *count <= MAX_COMBINATIONS)? {
            let chosen = conditions.iter().map(|tests| {
                let test = &tests[number % tests.len()];
                number /= tests.len();
                test
            });
            let (pattern, met) = self.most_general(chosen);
            for depth in DEPTHS {
                let mut verdict = Verdict::default();
                self.router
                    .route(&instance(&pattern, depth), &met, &mut |index, _, _| {
                        verdict.consider(self, index)
                    });
                let winner = verdict.route(self);
                if winner.index >= route.index {
                    return None;
                }
                taker.get_or_insert(winner);
            }
        }
        taker
    }

    /// The pattern that `tests` put on the path, and the conditions that the rest of them imply.
    fn most_general<'a>(&self, tests: impl Iterator<Item = &'a Test>) -> (Vec<u8>, Met) {
        let router = &self.router;
        let mut pattern = vec![b'/', REST];
        let mut met = Met::new();
        for test in tests {
            match test {
                // A suffix, which starts with `/**`, joins a prefix, which ends with it.
                Test::Path(more) => {
                    pattern = [pattern.strip_suffix(&[b'/', REST]).unwrap_or(&[]), more].concat()
                }
                Test::Host(host) => router
                    .hosts
                    .search(&instance(host, 0), |found| met.extend_from_slice(found)),
                Test::Method(method) => router
                    .methods
                    .search(method, |found| met.extend_from_slice(found)),
                Test::Peer(network) => router.peers.search(*network, &mut met),
                Test::Field(place, name, value) => {
                    let value = instance(value.as_deref().unwrap_or(&[ANY]), 0);
                    router
                        .fields(*place)
                        .search(&instance(name, 0), &value, &mut met);
                }
            }
        }
        (pattern, met)
    }
}

fn instance(pattern: &[u8], depth: usize) -> Vec<u8> {
    let mut text = Vec::with_capacity(pattern.len());
    for byte in pattern {
        match *byte {
            ANY => text.push(UNSPELLED),
            REST => {
                text.pop();
                text.extend([b'/', UNSPELLED].repeat(depth));
            }
            byte => text.push(byte),
        }
    }
    text
}

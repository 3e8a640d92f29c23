//! The routes that a request's readings lead to.

use crate::document::{Name, Policy, Route};

/// A request with more is taken to reach every route.
const MAX_ROUTES: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Reached<'a> {
    routes: [Option<&'a Route>; MAX_ROUTES],
    pub(super) is_everywhere: bool,
}

impl<'a> Reached<'a> {
    pub(super) fn insert(&mut self, route: &'a Route) {
        let is_for_it = |slot: &&mut Option<&Route>| slot.is_none_or(|it| it.index == route.index);
        match self.routes.iter_mut().find(is_for_it) {
            Some(slot) => *slot = Some(route),
            None => self.is_everywhere = true,
        }
    }

    /// Those that are known.
    pub(crate) fn known(&self) -> impl Iterator<Item = &'a Route> + use<'a> {
        self.routes.into_iter().flatten()
    }

    /// `policy` is the one that classified the request.
    pub(crate) fn among(&self, policy: &'a Policy) -> impl Iterator<Item = &'a Route> + use<'a> {
        let all = if self.is_everywhere {
            policy.routes()
        } else {
            &[]
        };
        self.known().chain(all)
    }

    pub(crate) fn has_any(&self, names: &[Name]) -> bool {
        let is_named = |route: &Route| names.iter().any(|name| name.as_str() == route.name);
        self.is_everywhere || self.known().any(is_named)
    }
}

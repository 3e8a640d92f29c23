//! Changes to the `deferral` section. A key that is left out counts as its default.

use super::settings::looser;
use super::{Changes, Topic};
use crate::document::Deferral;

pub(super) fn compare(old: &Deferral, new: &Deferral, changes: &mut Changes) {
    let both = [old, new];
    let mut note = |key: &str, value: fn(&Deferral) -> Option<String>, weakens| {
        let subject = format_args!("deferral.{key}");
        changes.note(Topic::Deferral, subject, both.map(value), weakens);
    };
    macro_rules! bounds {
        ($($key:ident),*) => {$(
            let weakens = looser(both.map(|limits| Some(limits.$key)));
            note(stringify!($key), |limits| Some(limits.$key.to_string()), weakens);
        )*};
    }
    bounds!(items, bytes, age, scope_share, body, attempts, concurrency);
    note("backoff", |limits| Some(limits.backoff.to_string()), None);
    let rates = both.map(|limits| Some(std::cmp::Reverse(limits.rate?.interval())));
    note(
        "rate",
        |limits| Some(limits.rate?.to_string()),
        looser(rates),
    );
    let unordered = new.overtake.then_some("new requests may pass stored ones");
    note(
        "overtake",
        |limits| Some(limits.overtake.to_string()),
        unordered,
    );
}

//! The gate's two cookies, which are taken out of a request before anything else looks at it.

use std::time::Duration;

use http::{HeaderValue, header};
use tidegate_transport::Request;
use tidegate_transport::fields::Emit;

/// The ticket, which becomes the pass.
pub const PASS: &str = "tidegate_pass";
/// The answer to its puzzle. The page's script sets it.
pub const PROOF: &str = "tidegate_proof";

/// A request without the gate's cookies, and their values.
pub struct Taken<'a> {
    pub request: Request,
    pub pass: Option<&'a [u8]>,
    pub proof: Option<&'a [u8]>,
}

/// `None` if `request` has neither cookie. All other cookies stay as they are, byte for byte.
pub fn take(request: &Request) -> Option<Box<Taken<'_>>> {
    let lines = request.head.headers.get_all(header::COOKIE);
    let is_ours = |cookie: &[u8]| value_of(cookie, PASS).or(value_of(cookie, PROOF)).is_some();
    let all = || lines.iter().flat_map(cookies);
    if !all().any(is_ours) {
        return None;
    }
    let mut others = lines.iter().filter_map(|line| {
        let others = Vec::from_iter(cookies(line).filter(|cookie| !is_ours(cookie))).join(&b';');
        let others = Some(others.trim_ascii()).filter(|others| !others.is_empty())?;
        HeaderValue::from_bytes(others).ok()
    });
    let mut spellings = request.head.case_header_iter().map(|(name, _)| name);
    let spelling = spellings.find(|name| name.as_slice().eq_ignore_ascii_case(b"cookie"));
    let name = || bytes::Bytes::copy_from_slice(spelling.map_or(b"cookie", |it| it.as_slice()));

    // The name and the values have been a field's already, so none of this can fail.
    let mut head = request.head.clone();
    if others
        .next()
        .is_none_or(|first| head.insert_header(name(), first).is_err())
    {
        head.remove_header(&header::COOKIE);
    }
    others.for_each(|line| _ = head.append_header(name(), line));
    // A browser sends the cookies of longer paths first (RFC 6265, 5.4), and ours are for `/`.
    let last = |name| all().filter_map(|cookie| value_of(cookie, name)).last();
    Some(Box::new(Taken {
        request: request.with_head(head),
        pass: last(PASS),
        proof: last(PROOF),
    }))
}

/// Writes the field that sets the cookie `name`. It goes with a link from another site too.
pub fn emit(name: &str, value: &str, lasts: Duration, is_secure: bool, emit: Emit<'_>) {
    let scriptless = if name == PASS { "; HttpOnly" } else { "" };
    let secure = if is_secure { "; Secure" } else { "" };
    let seconds = lasts.as_secs();
    let line =
        format!("{name}={value}; Path=/; Max-Age={seconds}{scriptless}; SameSite=Lax{secure}");
    emit(b"Set-Cookie", line.as_bytes());
}

/// `split` would look at each byte of a long session cookie in turn.
fn cookies(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    let (line, mut start) = (line.as_bytes(), 0);
    let ends = memchr::memchr_iter(b';', line).chain([line.len()]);
    ends.map(move |end| &line[std::mem::replace(&mut start, end + 1)..end])
}

fn value_of<'a>(cookie: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let rest = cookie.trim_ascii_start().strip_prefix(name.as_bytes())?;
    Some(rest.trim_ascii_start().strip_prefix(b"=")?.trim_ascii())
}

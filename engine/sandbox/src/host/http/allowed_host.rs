//! One entry of the `http` setting.

use std::str::FromStr;

use url::{Host, Url};

/// A name or an address, with one port. Names are compared as they are written, and never by what they resolve to.
///
/// | written | allows |
/// |---|---|
/// | `host` | HTTPS on port 443 |
/// | `host:port` | HTTP and HTTPS on that port |
/// | `http://host`, `https://host:port` | only that scheme, on that port or its usual one |
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedHost {
    /// `None` is both.
    scheme: Option<&'static str>,
    host: Host,
    port: u16,
}

impl AllowedHost {
    pub fn allows(&self, url: &Url) -> bool {
        let has_scheme = match self.scheme {
            Some(scheme) => url.scheme() == scheme,
            None => matches!(url.scheme(), "http" | "https"),
        };
        has_scheme
            && url.host().is_some_and(|host| host.to_owned() == self.host)
            && url.port_or_known_default() == Some(self.port)
    }

    /// Whether a guest could choose to leave a request unencrypted on the network, where the user did not say so.
    pub fn may_downgrade(&self) -> bool {
        let is_loopback = match &self.host {
            Host::Domain(name) => name == "localhost",
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        };
        self.scheme.is_none() && !is_loopback
    }

    /// The shortest entry that would allow an HTTP or HTTPS `url`.
    pub(super) fn entry_for(url: &Url) -> String {
        let host = url.host_str().unwrap_or_default();
        match (url.scheme(), url.port()) {
            (_, Some(port)) => format!("{host}:{port}"),
            ("https", None) => host.to_owned(),
            (scheme, None) => format!("{scheme}://{host}"),
        }
    }
}

impl FromStr for AllowedHost {
    /// It does not quote the entry, which may hold a password.
    type Err = String;

    fn from_str(entry: &str) -> Result<Self, String> {
        let wrong = |rule: &str| {
            format!(r#"{rule}. Write a host as "localhost:8080", "api.example.com" or "http://[::1]:8080""#)
        };
        let entry = entry.to_ascii_lowercase();
        let (scheme, authority) = match entry.split_once("://") {
            Some(("http", rest)) => (Some("http"), rest),
            Some(("https", rest)) => (Some("https"), rest),
            Some(_) => return Err(wrong("a host's scheme is http or https")),
            None => (None, entry.as_str()),
        };
        let authority = authority.strip_suffix('/').unwrap_or(authority);
        if authority.contains('@') {
            return Err(wrong("a host has no user or password; `http_headers_env` gives it a key"));
        }
        if authority.contains(['/', '?', '#']) {
            return Err(wrong("a host has no path or query, since the grant covers all that it serves"));
        }
        if authority.contains('*') {
            return Err(wrong("there are no wildcards"));
        }
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, Some(port)),
            None => (authority, None),
        };
        let host = Host::parse(host).map_err(|error| wrong(&format!("a host is a name or an address ({error})")))?;
        let (scheme, port) = match (scheme, port.map(str::parse)) {
            (_, Some(Ok(0) | Err(_))) => return Err(wrong("a port is a number from 1 to 65535")),
            (_, Some(Ok(port))) => (scheme, port),
            (Some("http"), None) => (scheme, 80),
            (_, None) => (Some("https"), 443),
        };
        Ok(Self { scheme, host, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(entry: &str, url: &str) -> bool {
        entry.parse::<AllowedHost>().unwrap().allows(&url.parse().unwrap())
    }

    #[test]
    fn an_entry_allows_each_spelling_of_its_own_host() {
        for (entry, url) in [
            ("localhost:8080", "http://LOCALHOST:8080/a?b"),
            ("LocalHost:8080", "https://localhost:8080"),
            ("a.test", "https://a.test:443/"),
            ("a.test:80", "http://a.test/"),
            ("HTTP://a.test/", "http://a.test/"),
            ("[::1]:8080", "http://[0:0::1]:8080/"),
            ("[::1]", "https://[::1]/"),
            ("127.0.0.1:8080", "http://0x7f.1:8080/"),
            ("bücher.test", "https://BÜCHER.test/"),
        ] {
            assert!(allows(entry, url), "{entry} {url}");
            assert!(allows(&AllowedHost::entry_for(&url.parse().unwrap()), url), "{url}");
        }
    }

    #[test]
    fn an_entry_allows_no_other_port_scheme_or_name() {
        for (entry, url) in [
            ("localhost:8080", "http://localhost:8081/"),
            ("localhost:8080", "http://localhost/"),
            ("localhost:8080", "http://127.0.0.1:8080/"),
            ("localhost:8080", "ws://localhost:8080/"),
            ("localhost:8080", "http://localhost:8080@b.test:8080/"),
            ("localhost:8080", r"http://b.test:8080\@localhost:8080/"),
            ("127.0.0.1:8080", "http://[::ffff:127.0.0.1]:8080/"),
            ("a.test", "http://a.test/"),
            ("a.test", "http://a.test:443/"),
            ("a.test", "https://b.a.test/"),
            ("a.test", "https://a.test.b.test/"),
            ("https://a.test:8443", "http://a.test:8443/"),
        ] {
            assert!(!allows(entry, url), "{entry} {url}");
        }
    }

    #[test]
    fn a_bad_entry_is_told_its_fault_and_not_quoted() {
        for (entry, fault) in [
            ("", "a name or an address"),
            ("::1", "a name or an address"),
            ("a b", "a name or an address"),
            ("a.test:", "a port"),
            ("a.test:0", "a port"),
            ("a.test:65536", "a port"),
            ("a.test:*", "no wildcards"),
            ("ftp://a.test", "http or https"),
            ("http://a.test/mcp", "no path"),
            ("me:hunter2@a.test", "no user or password"),
        ] {
            let error = entry.parse::<AllowedHost>().unwrap_err();
            assert!(error.contains(fault) && !error.contains("hunter2"), "{entry}: {error}");
        }
    }

    #[test]
    fn only_a_remote_host_with_no_scheme_may_downgrade() {
        let may_downgrade = |entry: &str| entry.parse::<AllowedHost>().unwrap().may_downgrade();
        assert!(may_downgrade("a.test:443"));
        assert!(
            !["a.test", "http://a.test:8080", "localhost:80", "127.0.0.1:80", "[::1]:80"]
                .into_iter()
                .any(may_downgrade)
        );
    }
}

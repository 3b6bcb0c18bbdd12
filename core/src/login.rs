//! A user and password, given in a table or in a server's URL.

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::secret::Secret;

const ENCODE_THE_PASSWORD: &str = "if the password holds `#`, `/`, `?` or `@`, percent-encode them as %23, %2F, %3F and %40, or give it outside the URL";

/// A user and their password.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// The user.
    pub username: String,
    /// Their password.
    pub password: Secret,
}

/// A server's URL, with its login taken out.
#[derive(Debug)]
pub struct ServerUrl {
    /// The URL without user and password.
    pub url: Url,
    /// The user and password that it held, decoded. Either may be empty.
    pub login: Option<Login>,
}

impl ServerUrl {
    /// Reads a URL with one of these schemes. The error never quotes the text, which may be a credential.
    pub fn parse(text: &str, schemes: [&str; 2]) -> Result<Self, String> {
        let wrong_scheme = || format!("start the URL with {}:// or {}://", schemes[0], schemes[1]);
        let mut url = match Url::parse(text) {
            Ok(url) if schemes.contains(&url.scheme()) => url,
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => return Err(wrong_scheme()),
            Err(error) if text.contains('@') => {
                return Err(format!("not a URL: {error}; {ENCODE_THE_PASSWORD}"));
            }
            Err(error) => return Err(format!("not a URL: {error}")),
        };
        if is_cut_by_its_password(&url) {
            return Err(format!(
                "the URL has an `@` after its host; {ENCODE_THE_PASSWORD}"
            ));
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let has_login = !url.username().is_empty() || url.password().is_some();
        let login = has_login.then(|| Login {
            username: decode(url.username()),
            password: decode(url.password().unwrap_or_default()).into(),
        });
        if has_login {
            url.set_username("")
                .and(url.set_password(None))
                .expect("a URL with a login has a host");
        }
        Ok(Self { url, login })
    }
}

/// `amqp://user:123#abc@host` is a valid URL, of the host `user` and the port 123.
fn is_cut_by_its_password(url: &Url) -> bool {
    let after_host = match url.scheme() {
        // A path or query may well hold an address there.
        "http" | "https" => url.fragment().unwrap_or_default(),
        _ if url.password().is_some() => url.fragment().unwrap_or_default(),
        _ => &url[url::Position::BeforePath..],
    };
    after_host.contains('@')
}

//! A bearer token, and what its claims say about when to replace it. The API server, not this code, verifies it.

use std::time::Duration;

use data_encoding::BASE64URL_NOPAD;
use serde_json::Value;

/// Has no `Debug`, so that it cannot be logged by accident.
#[derive(Clone)]
pub struct Token {
    text: String,
    /// Null unless the token is a JWT.
    claims: Value,
}

impl Token {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let payload = text.split('.').nth(1).and_then(|part| BASE64URL_NOPAD.decode(part.as_bytes()).ok());
        let claims = payload.and_then(|payload| serde_json::from_slice(&payload).ok()).unwrap_or_default();
        let fits_a_header = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        fits_a_header.then(|| Self { text: text.to_owned(), claims })
    }

    /// The token in a kubeconfig that we or calico-node wrote. A YAML parser would stay in the idle sidecar's memory.
    pub fn in_kubeconfig(kubeconfig: &str) -> Option<Self> {
        let value = kubeconfig.lines().find_map(|line| line.trim().strip_prefix("token: "))?;
        Self::parse(&serde_json::from_str(value).unwrap_or_else(|_| value.to_owned()))
    }

    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The namespace and name of its service account.
    pub fn account(&self) -> Option<(&str, &str)> {
        self.claims["sub"].as_str()?.strip_prefix("system:serviceaccount:")?.split_once(':')
    }

    /// The name of the pod or node that it was issued for.
    pub fn bound_to(&self, kind: &str) -> Option<&str> {
        self.claims["kubernetes.io"][kind]["name"].as_str()
    }

    /// In seconds since 1970.
    pub fn expiry(&self) -> Option<i64> {
        self.claims["exp"].as_i64()
    }

    /// `None` if it never expires.
    pub fn lifetime(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.claims["exp"].as_u64()?.saturating_sub(self.claims["iat"].as_u64()?)))
    }

    /// Renewing at a third of its life leaves two thirds in which to notice that renewal has stalled.
    pub fn is_fresh(&self, now: Duration, wanted_life: Duration, max_age: Option<Duration>) -> bool {
        let (Some(life), Some(issued)) = (self.lifetime(), self.claims["iat"].as_u64()) else { return false };
        let age = now.saturating_sub(Duration::from_secs(issued));
        life <= wanted_life * 2 && age < max_age.unwrap_or(life).min(life / 3)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn token(claims: &Value) -> Token {
        Token::parse(&format!("e30.{}.c2ln\n", BASE64URL_NOPAD.encode(claims.to_string().as_bytes()))).unwrap()
    }

    #[test]
    fn a_token_is_due_at_a_third_of_the_life_it_was_granted() {
        let hour = token(&json!({"iat": 1000, "exp": 4600}));
        assert!(hour.is_fresh(Duration::from_secs(2199), DAY, None));
        assert!(!hour.is_fresh(Duration::from_secs(2200), DAY, None));
        assert!(!hour.is_fresh(Duration::from_secs(2200), DAY, Some(DAY)));
        assert!(!hour.is_fresh(Duration::from_secs(1060), DAY, Some(Duration::from_mins(1))));
    }

    #[test]
    fn a_token_that_lives_far_too_long_or_for_ever_is_never_fresh() {
        for claims in [json!({"iat": 0, "exp": 864_000}), json!({"sub": "x"}), json!("text")] {
            assert!(!token(&claims).is_fresh(Duration::ZERO, DAY, None), "{claims}");
        }
    }

    #[test]
    fn text_that_cannot_go_in_a_header_is_no_token() {
        assert!(["", " \n", "a\nb", "a b"].iter().all(|text| Token::parse(text).is_none()));
        assert_eq!(Token::parse("\u{feff}abc\r\n").unwrap().expose(), "abc");
    }
}

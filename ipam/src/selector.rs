//! Calico's label selector language.

use std::str::FromStr;

use tortie_datastore::model::Labels;

const MAX_KEY_LENGTH: usize = 512;
/// Keeps recursion, in parsing and in matching, far from the end of the stack.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(Node);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Node {
    /// With no parts, it matches everything.
    All(Vec<Node>),
    Any(Vec<Node>),
    Not(Box<Node>),
    Label(String, Test),
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Exists,
    In(Vec<String>),
    Contains(String),
    StartsWith(String),
    EndsWith(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected} at character {position}")]
pub struct InvalidSelector {
    expected: &'static str,
    position: usize,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.matches(labels)
    }

    /// Whether the selector is `all()`, so that no labels need be read.
    pub fn is_all(&self) -> bool {
        self.0 == Node::All(Vec::new())
    }
}

impl Node {
    fn matches(&self, labels: &Labels) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.matches(labels)),
            Self::Any(parts) => parts.iter().any(|part| part.matches(labels)),
            Self::Not(inner) => !inner.matches(labels),
            Self::Label(key, test) => labels.get(key).is_some_and(|value| match test {
                Test::Exists => true,
                Test::In(values) => values.contains(value),
                Test::Contains(text) => value.contains(text),
                Test::StartsWith(text) => value.starts_with(text),
                Test::EndsWith(text) => value.ends_with(text),
            }),
        }
    }

    fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }
}

impl FromStr for Selector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().is_empty() {
            return Ok(Self(Node::All(Vec::new())));
        }
        let mut parser = Parser { text, rest: text };
        let node = parser.any(0)?;
        if parser.rest.trim().is_empty() { Ok(Self(node)) } else { Err(parser.expected("&&, || or the end")) }
    }
}

type Parsed<T> = Result<T, InvalidSelector>;

#[derive(Clone, Copy)]
struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn any(&mut self, depth: usize) -> Parsed<Node> {
        self.joined("||", Node::Any, |parser| parser.joined("&&", Node::All, |parser| parser.term(depth)))
    }

    fn joined(
        &mut self,
        operator: &str,
        combine: fn(Vec<Node>) -> Node,
        part: impl Fn(&mut Self) -> Parsed<Node>,
    ) -> Parsed<Node> {
        let mut parts = vec![part(self)?];
        while self.eat(operator) {
            parts.push(part(self)?);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { combine(parts) })
    }

    fn term(&mut self, depth: usize) -> Parsed<Node> {
        if depth > MAX_DEPTH {
            return Err(self.expected("less nesting"));
        }
        if self.eat("!") {
            return Ok(self.term(depth + 1)?.negated());
        }
        if self.eat("(") {
            let inner = self.any(depth + 1)?;
            return self.require(")").map(|()| inner);
        }
        let key = self.key()?;
        if !matches!(key, "all" | "global" | "has") || !self.eat("(") {
            return self.comparison(key);
        }
        let call = if key == "has" { Node::Label(self.key()?.to_owned(), Test::Exists) } else { Node::All(Vec::new()) };
        self.require(")").map(|()| call)
    }

    fn comparison(&mut self, key: &str) -> Parsed<Node> {
        let label = |test: Test| Node::Label(key.to_owned(), test);
        if self.eat("==") {
            Ok(label(Test::In(vec![self.string()?])))
        } else if self.eat("!=") {
            Ok(label(Test::In(vec![self.string()?])).negated())
        } else if self.eat("in") {
            Ok(label(Test::In(self.set()?)))
        } else if self.eat_both("not", "in") {
            Ok(label(Test::In(self.set()?)).negated())
        } else if self.eat("contains") {
            Ok(label(Test::Contains(self.string()?)))
        } else if self.eat_both("starts", "with") {
            Ok(label(Test::StartsWith(self.string()?)))
        } else if self.eat_both("ends", "with") {
            Ok(label(Test::EndsWith(self.string()?)))
        } else {
            Err(self.expected("==, !=, in, not in, contains, starts with or ends with"))
        }
    }

    fn key(&mut self) -> Parsed<&'a str> {
        let text = self.rest.trim_start();
        let length = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_./-".contains(c)).unwrap_or(text.len());
        if !(1..=MAX_KEY_LENGTH).contains(&length) {
            return Err(self.expected("a label of at most 512 characters"));
        }
        let (key, rest) = text.split_at(length);
        self.rest = rest;
        Ok(key)
    }

    fn string(&mut self) -> Parsed<String> {
        let text = self.rest.trim_start();
        let quoted = ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.split_once(quote));
        let (value, rest) = quoted.ok_or_else(|| self.expected("a quoted string"))?;
        self.rest = rest;
        Ok(value.to_owned())
    }

    fn set(&mut self) -> Parsed<Vec<String>> {
        self.require("{")?;
        let mut values = Vec::new();
        while !self.eat("}") {
            values.push(self.string()?);
            if !self.eat(",") {
                return self.require("}").map(|()| values);
            }
        }
        Ok(values)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn eat_both(&mut self, first: &str, second: &str) -> bool {
        let mut ahead = *self;
        (ahead.eat(first) && ahead.eat(second)).then(|| *self = ahead).is_some()
    }

    fn require(&mut self, token: &'static str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(token)) }
    }

    fn expected(&self, expected: &'static str) -> InvalidSelector {
        InvalidSelector { expected, position: self.text.chars().count() - self.rest.trim_start().chars().count() + 1 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(selector: &str) -> bool {
        let labels = [("zone", "eu-west-1"), ("has", "x"), ("example.com/rack", "")];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        selector.parse::<Selector>().unwrap().matches(&labels)
    }

    #[test]
    fn each_operator_matches_and_fails_to_match() {
        let pairs = [
            ("zone == 'eu-west-1'", "zone == 'eu'"),
            ("zone!=\"eu\"", "zone != 'eu-west-1'"),
            ("zone in {'a', 'eu-west-1',}", "zone in {}"),
            ("zone not in {'a'}", "zone not  in {'eu-west-1'}"),
            ("zone contains 'west'", "zone contains 'east'"),
            ("zone starts with 'eu'", "zone starts with 'west'"),
            ("zone ends with '-1'", "zone ends with 'eu'"),
            ("has( example.com/rack )", "has(rack)"),
            ("all()", "!all( )"),
            (" ", "!global()"),
            ("has == 'x'", "all == 'x'"),
        ];
        for (hit, miss) in pairs {
            assert!(matches(hit), "{hit}");
            assert!(!matches(miss), "{miss}");
        }
    }

    #[test]
    fn a_missing_label_satisfies_only_the_negative_operators() {
        assert!(matches("gone != 'a' && gone not in {'a'}"));
        assert!(!matches("gone == '' || gone contains '' || gone starts with '' || gone in {''}"));
    }

    #[test]
    fn not_binds_tighter_than_and_which_binds_tighter_than_or() {
        assert!(matches("has(zone) || has(a) && has(b)"));
        assert!(!matches("(has(zone) || has(a)) && has(b)"));
        assert!(!matches("!has(a) && has(b)"));
        assert!(matches("!(has(a) && has(b))"));
    }

    #[test]
    fn a_mistake_is_placed_and_deep_nesting_is_refused() {
        let error = |text: &str| text.parse::<Selector>().unwrap_err().to_string();
        assert_eq!(error("zone == west"), "expected a quoted string at character 9");
        assert_eq!(error("a == 'é' b"), "expected &&, || or the end at character 10");
        assert!(error(&"(".repeat(100_000)).contains("less nesting"));
        assert!(error(&"!".repeat(100_000)).contains("less nesting"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn negating_any_selector_flips_its_verdict(
            text in r"(has\(zone\)|all\(\)|zone == 'é'|a not in \{'b'\}| && | \|\| |!|\(|\)){1,7}",
        ) {
            if text.parse::<Selector>().is_ok() {
                prop_assert_ne!(matches(&text), matches(&format!("!({text})")));
            }
        }
    }
}

#![no_main]

use tortie_ipam::Selector;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let selector = match text.parse::<Selector>() {
        Ok(selector) => selector,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let labels = [("zone", "eu-west-1"), ("a", ""), ("example.com/rack", "é")];
    let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
    match format!("!({text})").parse::<Selector>() {
        Ok(negated) => assert_ne!(negated.matches(&labels), selector.matches(&labels)),
        Err(error) => assert!(text.trim().is_empty() || error.to_string().contains("less nesting"), "{error}"),
    }
});

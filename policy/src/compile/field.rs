//! A place in a policy's JSON that knows its path, for errors. As in the API, null is the same as absent.

use serde_json::Value;

use super::{CompileError, Result};

pub struct Field<'a> {
    path: String,
    pub value: &'a Value,
}

impl<'a> Field<'a> {
    pub fn root(name: &str, value: &'a Value) -> Self {
        Self { path: name.to_owned(), value }
    }

    pub fn error(&self, problem: impl Into<String>) -> CompileError {
        CompileError::new(&self.path, problem.into())
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn get(&self, key: &str) -> Self {
        Self { path: format!("{}.{}", self.path, key.escape_debug()), value: &self.value[key] }
    }

    pub fn keys(&self) -> Result<Vec<&'a str>> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(fields) => Ok(fields.keys().map(String::as_str).collect()),
            _ => Err(self.error("must be a mapping")),
        }
    }

    /// An unknown field is a typing mistake, or a newer API's way to narrow a rule. Neither may be ignored.
    pub fn fields<const N: usize>(&self, known: [&str; N]) -> Result<[Self; N]> {
        match self.keys()?.into_iter().find(|key| !known.contains(key)) {
            Some(key) => Err(self.get(key).error(format!("is not a known field; expected {}", known.join(", ")))),
            None => Ok(known.map(|key| self.get(key))),
        }
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let item = |(index, value)| Self { path: format!("{}[{index}]", self.path), value };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.error("must be a list")),
        }
    }

    pub fn each<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = self.items()?.iter().map(read).collect::<Result<Vec<T>>>()?;
        items.shrink_to_fit();
        Ok(items)
    }

    pub fn text(&self) -> Result<&'a str> {
        match self.value {
            Value::String(text) => Ok(text),
            Value::Null => Err(self.error("is missing")),
            _ => Err(self.error("must be a string; put it in quotes")),
        }
    }
}

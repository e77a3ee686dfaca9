//! The names in a list that was asked for as a table.

use serde::Deserialize;
use serde_json::Value;

use super::exchange::ListMetadata;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Table {
    metadata: ListMetadata,
    column_definitions: Option<Vec<Column>>,
    /// Null if there is none.
    rows: Option<Vec<Row>>,
    /// From a server that makes no tables.
    items: Option<Vec<Item>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Column {
    format: String,
}

#[derive(Deserialize)]
struct Row {
    cells: Vec<Value>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Named,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Table {
    /// With the token of the next page. A reply that cannot be read gives `None`: it must not pass for an empty list.
    pub fn into_names(self) -> Option<(Vec<String>, Option<String>)> {
        let names = match self.column_definitions {
            Some(columns) => {
                let column = columns.iter().position(|column| column.format == "name")?;
                let name = |row: Row| Some(row.cells.get(column)?.as_str()?.to_owned());
                self.rows.into_iter().flatten().map(name).collect::<Option<_>>()?
            }
            None => self.items?.into_iter().map(|item| item.metadata.name).collect(),
        };
        Some((names, self.metadata.next_page()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn names(reply: Value) -> Option<(Vec<String>, Option<String>)> {
        serde_json::from_value::<Table>(reply).unwrap().into_names()
    }

    #[test]
    fn a_table_and_a_plain_list_give_the_same_names() {
        let (columns, metadata) = (json!([{"format": ""}, {"format": "name"}]), json!({"continue": "on"}));
        let table = json!({"metadata": metadata, "columnDefinitions": columns, "rows": [{"cells": [null, "a"]}]});
        let list = json!({"metadata": metadata, "items": [{"metadata": {"name": "a"}}]});
        for reply in [table, list] {
            assert_eq!(names(reply), Some((vec!["a".to_owned()], Some("on".to_owned()))));
        }
        for empty in [json!({"columnDefinitions": columns, "rows": null}), json!({"items": []})] {
            assert_eq!(names(empty), Some((vec![], None)));
        }
    }

    #[test]
    fn a_reply_without_names_is_no_empty_list() {
        for reply in [
            json!({}),
            json!({"rows": [{"cells": ["a"]}]}),
            json!({"columnDefinitions": [{"format": "date"}], "rows": [{"cells": ["a"]}]}),
            json!({"columnDefinitions": [{"format": "name"}], "rows": [{"cells": []}]}),
            json!({"columnDefinitions": [{"format": "name"}], "rows": [{"cells": [1]}]}),
        ] {
            assert_eq!(names(reply), None);
        }
    }
}

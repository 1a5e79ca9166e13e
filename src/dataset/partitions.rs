//! Hive's partitions: columns whose values stand in the names of folders.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::Dataset;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Each key, with its value for every file. They are integers if all are written as those are.
pub(super) fn partitions(dataset: &Dataset) -> Vec<(String, ArrayRef)> {
    let mut columns = Vec::<(String, Vec<Option<String>>)>::new();
    for (number, file) in dataset.files.iter().enumerate() {
        for folder in file.folders() {
            let Some((key, value)) = folder.split_once('=').filter(|(key, _)| !key.is_empty())
            else {
                continue;
            };
            let (key, value) = (unescaped(key), (value != NULL).then(|| unescaped(value)));
            let index = columns.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
                columns.push((key, vec![None; dataset.files.len()]));
                columns.len() - 1
            });
            columns[index].1[number] = value;
        }
    }
    columns.into_iter().map(|(key, values)| (key, typed(values))).collect()
}

/// What does not unescape to text was not escaped.
fn unescaped(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into)
}

fn typed(values: Vec<Option<String>>) -> ArrayRef {
    let integer = |text: &String| {
        text.parse::<i64>().ok().filter(|number| number.to_string() == *text).ok_or(())
    };
    let integers: Result<Int64Array, ()> =
        values.iter().map(|value| value.as_ref().map(integer).transpose()).try_collect();
    match integers {
        Ok(integers) if values.iter().any(Option::is_some) => Arc::new(integers),
        _ => Arc::new(StringArray::from(values)),
    }
}

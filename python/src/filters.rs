//! Predicates from what python/gpudecode/_filters.py prepares.

use gpudecode::{Comparison, Literal, Predicate};
use itertools::Itertools;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::choice;

/// A column, an operator, and literals with their kinds.
pub type Test<'py> = (String, String, Vec<(String, Bound<'py, PyAny>)>);

pub fn predicate(alternatives: &[Vec<Test>]) -> PyResult<Predicate> {
    let all =
        |tests: &Vec<Test>| tests.iter().map(test).process_results(|each| Predicate::all(each));
    alternatives.iter().map(all).process_results(|each| Predicate::any(each))
}

fn test((column, operator, values): &Test) -> PyResult<Predicate> {
    use Comparison::*;
    let literals: Vec<Literal> =
        values.iter().map(|(kind, value)| literal(kind, value)).try_collect()?;
    let operators = [
        ("=", Some(Equal)),
        ("==", Some(Equal)),
        ("!=", Some(NotEqual)),
        ("<", Some(Less)),
        ("<=", Some(LessOrEqual)),
        (">", Some(Greater)),
        (">=", Some(GreaterOrEqual)),
        ("in", None),
        ("not in", None),
    ];
    Ok(match choice("a filter's operator", operator, &operators)? {
        Some(comparison) => Predicate::compare(column, comparison, literals.into_iter().next()),
        None if operator == "in" => Predicate::is_in(column, literals),
        None => Predicate::not_in(column, literals),
    })
}

fn literal(kind: &str, value: &Bound<PyAny>) -> PyResult<Literal> {
    Ok(match kind {
        "boolean" => Literal::Boolean(value.extract()?),
        "float" => Literal::Float(value.extract()?),
        "decimal" => {
            let (digits, exponent): (String, i32) = value.extract()?;
            let too_long = |_| PyValueError::new_err("a filter's number has more than 76 digits");
            Literal::Decimal { digits: digits.parse().map_err(too_long)?, exponent }
        }
        "bytes" => Literal::Bytes(value.extract()?),
        "local" => Literal::LocalTime(value.extract()?),
        "instant" => Literal::Instant(value.extract()?),
        "time" => Literal::TimeOfDay(value.extract()?),
        "duration" => Literal::Duration(value.extract()?),
        _ => Literal::Null,
    })
}

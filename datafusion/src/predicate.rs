//! The part of a scan's filter that the backend applies, so that fewer rows come back from the GPU.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    self, BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr,
};
use datafusion::scalar::ScalarValue;
use gpudecode::{Comparison, Literal, Predicate};

pub type Expression = Arc<dyn PhysicalExpr>;

const NANOSECONDS_PER_DAY: i128 = 86_400_000_000_000;

/// A predicate that holds for all rows that pass the filter. DataFusion still applies that itself.
pub fn implied_by(filter: &Expression) -> Option<Predicate> {
    if let Some(test) = filter.downcast_ref::<IsNullExpr>() {
        return column(test.arg()).map(Predicate::is_null);
    }
    if let Some(test) = filter.downcast_ref::<IsNotNullExpr>() {
        return column(test.arg()).map(Predicate::is_not_null);
    }
    if let Some(list) = filter.downcast_ref::<InListExpr>().filter(|list| !list.negated()) {
        let literals: Option<Vec<_>> = list.list().iter().map(literal).collect();
        return Some(Predicate::is_in(column(list.expr())?, literals?));
    }
    let binary = filter.downcast_ref::<BinaryExpr>()?;
    let sides = || [binary.left(), binary.right()].map(implied_by);
    let comparison = match binary.op() {
        Operator::And => return sides().into_iter().flatten().reduce(Predicate::and),
        Operator::Or => return sides().into_iter().collect::<Option<Vec<_>>>().map(Predicate::any),
        Operator::Eq => Comparison::Equal,
        Operator::NotEq => Comparison::NotEqual,
        Operator::Lt => Comparison::Less,
        Operator::LtEq => Comparison::LessOrEqual,
        Operator::Gt => Comparison::Greater,
        Operator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    };
    Some(Predicate::compare(column(binary.left())?, comparison, literal(binary.right())?))
}

fn column(expression: &Expression) -> Option<&str> {
    Some(expression.downcast_ref::<Column>()?.name())
}

/// Floats are left out, since DataFusion orders NaN otherwise.
fn literal(expression: &Expression) -> Option<Literal> {
    use ScalarValue::*;
    Some(match expression.downcast_ref::<expressions::Literal>()?.value() {
        &Boolean(value) => value?.into(),
        &Date32(days) => Literal::LocalTime(i128::from(days?) * NANOSECONDS_PER_DAY),
        Utf8(text) | LargeUtf8(text) | Utf8View(text) => text.as_deref()?.into(),
        &Decimal128(digits, _, scale) => {
            Literal::Decimal { digits: digits?.into(), exponent: -i32::from(scale) }
        }
        integer if integer.data_type().is_integer() => {
            integer.to_string().parse::<i128>().ok()?.into()
        }
        _ => return None,
    })
}

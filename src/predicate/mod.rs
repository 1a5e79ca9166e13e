//! Conditions on rows, which prune what is read and then filter it exactly.

mod literal;
mod order;
mod test;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use itertools::Itertools;

pub use literal::Literal;
pub(crate) use order::{Key, Keys, Order};
pub(crate) use test::Test;

use crate::{Error, Result};

/// How a column's value must relate to a literal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A condition on top-level columns, with the meaning that it has in pyarrow.
///
/// A null meets no comparison, and NaN only [`Comparison::NotEqual`]. The two zeros are equal. Bytes
/// and text are ordered by their unsigned bytes.
///
/// ```
/// use gpudecode::{Comparison, Predicate};
///
/// let long_or_unpaid = Predicate::compare("miles", Comparison::Greater, 20.5)
///     .or(Predicate::is_null("fare"))
///     .and(Predicate::is_in("city", ["Oslo", "Lima"]));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Predicate(Form);

#[derive(Clone, Debug, PartialEq)]
enum Form {
    Compare { column: String, comparison: Comparison, literal: Literal },
    In { column: String, literals: Vec<Literal>, is_negated: bool },
    Joined { parts: Vec<Predicate>, needs_all: bool },
}

impl Predicate {
    /// The column's value relates so to the literal.
    pub fn compare(
        column: impl Into<String>,
        comparison: Comparison,
        literal: impl Into<Literal>,
    ) -> Self {
        Self(Form::Compare { column: column.into(), comparison, literal: literal.into() })
    }

    /// The column's value is one of the literals. Here null matches null, and NaN matches NaN.
    pub fn is_in(
        column: impl Into<String>,
        literals: impl IntoIterator<Item: Into<Literal>>,
    ) -> Self {
        let literals = literals.into_iter().map(Into::into).collect();
        Self(Form::In { column: column.into(), literals, is_negated: false })
    }

    /// The opposite of [`is_in`](Self::is_in), which a null meets unless it is among the literals.
    pub fn not_in(
        column: impl Into<String>,
        literals: impl IntoIterator<Item: Into<Literal>>,
    ) -> Self {
        let literals = literals.into_iter().map(Into::into).collect();
        Self(Form::In { column: column.into(), literals, is_negated: true })
    }

    /// The column, which may be of any type, is null.
    pub fn is_null(column: impl Into<String>) -> Self {
        Self::is_in(column, [Literal::Null])
    }

    /// The column, which may be of any type, is not null.
    pub fn is_not_null(column: impl Into<String>) -> Self {
        Self::not_in(column, [Literal::Null])
    }

    /// All of them hold.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(Form::Joined { parts: parts.into_iter().collect(), needs_all: true })
    }

    /// At least one of them holds.
    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self(Form::Joined { parts: parts.into_iter().collect(), needs_all: false })
    }

    /// Both hold.
    pub fn and(self, other: Self) -> Self {
        self.join(other, true)
    }

    /// At least one of the two holds.
    pub fn or(self, other: Self) -> Self {
        self.join(other, false)
    }

    /// A long chain stays flat, so that no walk through it exhausts the stack.
    fn join(self, other: Self, needs_all: bool) -> Self {
        let mut parts = match self.0 {
            Form::Joined { parts, needs_all: same } if same == needs_all => parts,
            form => vec![Self(form)],
        };
        parts.push(other);
        Self(Form::Joined { parts, needs_all })
    }

    /// `find` gives the index and type of the column with a name.
    pub(crate) fn bind(
        &self,
        find: &mut impl FnMut(&str) -> Result<(usize, DataType)>,
    ) -> Result<Condition> {
        let name = match &self.0 {
            Form::Compare { column, .. } | Form::In { column, .. } => column,
            Form::Joined { parts, needs_all } => {
                let parts = parts.iter().map(|part| part.bind(find)).try_collect()?;
                return Ok(Condition::Joined { parts, needs_all: *needs_all });
            }
        };
        let (column, data_type) = find(name)?;
        let test = match &self.0 {
            Form::Compare { comparison, literal, .. } => {
                Test::compare(column, &data_type, *comparison, literal)
            }
            Form::In { literals, is_negated, .. } => {
                Test::is_in(column, &data_type, literals, *is_negated)
            }
            Form::Joined { .. } => unreachable!("it has no column"),
        };
        test.map(Condition::Test).map_err(|literal| {
            Error::InvalidArgument(format!(
                "the column {name:?} of type {data_type} cannot be compared with {literal:?}"
            ))
        })
    }
}

/// A predicate in terms of a read's columns and their types.
#[derive(Clone)]
pub(crate) enum Condition {
    Test(Test),
    Joined { parts: Vec<Condition>, needs_all: bool },
}

impl Condition {
    /// Those that it tests, each once.
    pub fn columns(&self) -> Vec<usize> {
        match self {
            Self::Test(test) => vec![test.column],
            Self::Joined { parts, .. } => parts.iter().flat_map(Self::columns).unique().collect(),
        }
    }

    /// Which of `rows` rows meet it, given each tested column in host memory.
    pub fn on_host(
        &self,
        column: &impl Fn(usize) -> Result<ArrayRef>,
        rows: usize,
    ) -> Result<BooleanBuffer> {
        match self {
            Self::Test(test) => Ok(test.on_host(&column(test.column)?)),
            Self::Joined { parts, needs_all: true } => {
                parts.iter().try_fold(BooleanBuffer::new_set(rows), |all, part| {
                    Ok(&all & &part.on_host(column, rows)?)
                })
            }
            Self::Joined { parts, needs_all: false } => {
                parts.iter().try_fold(BooleanBuffer::new_unset(rows), |any, part| {
                    Ok(&any | &part.on_host(column, rows)?)
                })
            }
        }
    }
}

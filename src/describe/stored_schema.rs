//! Checks a Parquet footer's schema before arrow-rs recurses through it.
//! Field numbers are those of parquet.thrift.

use super::thrift::kind::{BINARY, BYTE, FALSE, I16, I32, I64, LIST, STRUCT, TRUE};
use super::thrift::{HeaderError, Reader};
use crate::{Limits, Place, Result};

const SCHEMA: u8 = 2;
/// What arrow-rs keeps for each name in each leaf's path, beside its text.
const NAME_OVERHEAD: usize = 32;

/// A footer that has only this one's schema.
pub(crate) fn checked(footer: &[u8], limits: Limits) -> Result<Vec<u8>> {
    let invalid = |_| Place::default().corrupt("the footer has no valid schema");
    let mut reader = Reader { rest: footer };
    reader.skip_to(SCHEMA.into(), LIST).map_err(invalid)?;
    let (start, (count, _)) = (reader.rest, reader.list_header().map_err(invalid)?);
    // Each group that is open, with the children that it still lacks and the size of its path.
    let (mut groups, mut leaves, mut all_paths) = (Vec::<(i32, usize)>::new(), 0, 0);
    for _ in 0..count {
        let (children, name) = element(&mut reader).map_err(invalid)?;
        let path = groups.last_mut().map_or(0, |(lacking, path)| {
            *lacking -= 1;
            *path + name + NAME_OVERHEAD
        });
        leaves += usize::from(children <= 0);
        limits.check_schema(groups.len(), leaves)?;
        match children {
            1.. => groups.push((children, path)),
            _ => all_paths = limits.check_footer(all_paths + path)?,
        }
        while groups.pop_if(|(lacking, _)| *lacking == 0).is_some() {}
    }
    Ok([&[SCHEMA << 4 | LIST], &start[..start.len() - reader.rest.len()], &[0]].concat())
}

/// Its number of children, and the length of its name.
fn element(reader: &mut Reader) -> Result<(i32, usize), HeaderError> {
    let (mut children, mut name) = (0, 0);
    reader.fields(|reader, id, kind| {
        let mut value = Reader { rest: reader.rest };
        skip_typed(reader, [0, 0, id as i16], kind)?;
        match id as i16 {
            4 => name = value.rest.len() - reader.rest.len(),
            5 => children = value.i32()?,
            _ => {}
        }
        Ok(())
    })?;
    Ok((children, name))
}

/// arrow-rs goes by a field's id, not by its kind, and would find other elements than we do if the two
/// disagreed. `ids` lead from the element to the field.
fn skip_typed(reader: &mut Reader, ids: [i16; 3], kind: u8) -> Result<(), HeaderError> {
    let expected: &[u8] = match ids {
        [0, 0, 1..=3 | 5..=9] | [10, 5, 1 | 2] | [10, 18, 2] => &[I16, I32, I64],
        [0, 0, 4] | [10, 17 | 18, 1] => &[BINARY],
        [0, 0, 10] | [0, 10, _] | [10, 7 | 8, 2] | [7 | 8, 2, _] => &[STRUCT],
        [10, 7 | 8, 1] | [10, 10, 2] => &[TRUE, FALSE],
        [10, 10 | 16, 1] => &[BYTE],
        _ => return reader.skip_field(kind),
    };
    match kind {
        _ if !expected.contains(&kind) => Err(HeaderError::Invalid("has a mistyped field")),
        STRUCT => {
            reader.fields(|reader, id, kind| skip_typed(reader, [ids[1], ids[2], id as i16], kind))
        }
        _ => reader.skip_field(kind),
    }
}

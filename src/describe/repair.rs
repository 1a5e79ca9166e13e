//! Drops footer fields of an unexpected type. Thrift's own readers skip those, and arrow-rs does not.
//! Field numbers are those of parquet.thrift.

use super::thrift::kind::{BINARY, I16, I32, I64, LIST, STRUCT};
use super::thrift::{HeaderError, Reader};

/// Optional fields with their kinds, and the fields of the structs that they hold.
struct Fields(&'static [(i32, u8, Option<&'static Fields>)]);

const FILE: Fields =
    Fields(&[(4, LIST, Some(&ROW_GROUP)), (5, LIST, None), (6, BINARY, None), (7, LIST, None)]);

const ROW_GROUP: Fields = Fields(&[
    (1, LIST, Some(&COLUMN_CHUNK)),
    (4, LIST, None),
    (5, I64, None),
    (6, I64, None),
    (7, I16, None),
]);

const COLUMN_CHUNK: Fields = Fields(&[
    (1, BINARY, None),
    (3, STRUCT, Some(&COLUMN_METADATA)),
    (4, I64, None),
    (5, I32, None),
    (6, I64, None),
    (7, I32, None),
]);

const COLUMN_METADATA: Fields = Fields(&[
    (8, LIST, None),
    (10, I64, None),
    (11, I64, None),
    (12, STRUCT, None),
    (13, LIST, None),
    (14, I64, None),
    (15, I32, None),
    (16, STRUCT, None),
    (17, STRUCT, None),
]);

/// The footer without such fields, if it has any and is otherwise well formed.
pub(crate) fn without_mistyped_fields(footer: &[u8]) -> Option<Vec<u8>> {
    let mut copy = Copy::default();
    copy.of_struct(&mut Reader { rest: footer }, &FILE).ok()?;
    copy.has_dropped.then_some(copy.bytes)
}

#[derive(Default)]
struct Copy {
    bytes: Vec<u8>,
    has_dropped: bool,
}

impl Copy {
    fn of_struct(&mut self, reader: &mut Reader, known: &Fields) -> Result<(), HeaderError> {
        reader.fields(|reader, id, kind| {
            let expected = known.0.iter().find(|field| field.0 == id);
            if expected.is_some_and(|field| field.1 != kind) {
                self.has_dropped = true;
                return reader.skip_field(kind);
            }
            // A field's id is otherwise stored as the step from the one before, which may be gone.
            let zigzag = (id << 1 ^ id >> 31) as u16;
            self.bytes.extend([kind, zigzag as u8 | 128, (zigzag >> 7) as u8 | 128]);
            self.bytes.push((zigzag >> 14) as u8);
            match expected.and_then(|field| field.2) {
                None => self.verbatim(reader, |reader| reader.skip_field(kind)),
                Some(inner) if kind == STRUCT => self.of_struct(reader, inner),
                Some(inner) => {
                    let (count, _) = self.verbatim(reader, Reader::list_header)?;
                    (0..count).try_for_each(|_| self.of_struct(reader, inner))
                }
            }
        })?;
        self.bytes.push(0);
        Ok(())
    }

    fn verbatim<'a, T>(
        &mut self,
        reader: &mut Reader<'a>,
        read: impl FnOnce(&mut Reader<'a>) -> T,
    ) -> T {
        let (before, result) = (reader.rest, read(reader));
        self.bytes.extend(&before[..before.len() - reader.rest.len()]);
        result
    }
}

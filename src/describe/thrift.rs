//! Just enough of Thrift's compact protocol for page headers, which arrow-rs keeps private, and for
//! checks and repairs of a footer.

/// No real header nests nearly this deep, and recursion must not exhaust the stack.
const MAX_DEPTH: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum HeaderError {
    #[error("the page header is cut short")]
    Truncated,
    #[error("the page header {0}")]
    Invalid(&'static str),
}

type Result<T> = std::result::Result<T, HeaderError>;

/// The type of a field or element.
pub(super) mod kind {
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const BYTE: u8 = 3;
    pub const I16: u8 = 4;
    pub const I32: u8 = 5;
    pub const I64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const BINARY: u8 = 8;
    pub const LIST: u8 = 9;
    pub const SET: u8 = 10;
    pub const MAP: u8 = 11;
    pub const STRUCT: u8 = 12;
    pub const UUID: u8 = 13;
}

pub(super) struct Reader<'a> {
    pub rest: &'a [u8],
}

impl Reader<'_> {
    pub fn advance(&mut self, bytes: u64) -> Result<()> {
        let rest = usize::try_from(bytes).ok().and_then(|bytes| self.rest.get(bytes..));
        self.rest = rest.ok_or(HeaderError::Truncated)?;
        Ok(())
    }

    fn byte(&mut self) -> Result<u8> {
        self.rest.split_off_first().copied().ok_or(HeaderError::Truncated)
    }

    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 127) << shift;
            if byte < 128 {
                return Ok(value);
            }
        }
        Err(HeaderError::Invalid("has an endless integer"))
    }

    pub fn i32(&mut self) -> Result<i32> {
        let zigzag = self.varint()?;
        i32::try_from((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
            .map_err(|_| HeaderError::Invalid("has an integer that is out of range"))
    }

    pub fn binary(&mut self) -> Result<Vec<u8>> {
        let (len, start) = (self.varint()?, self.rest);
        self.advance(len).map(|()| start[..len as usize].to_vec())
    }

    /// Calls `read` with each field's id and kind. It must read or skip the field's value.
    pub fn fields(&mut self, mut read: impl FnMut(&mut Self, i32, u8) -> Result<()>) -> Result<()> {
        let mut id = 0i32;
        loop {
            let header = self.byte()?;
            id = match (header >> 4, header & 15) {
                (_, 0) => return Ok(()),
                (0, _) => self.i32()?,
                (step, _) => id.saturating_add(step.into()),
            };
            read(self, id, header & 15)?;
        }
    }

    /// Skips a struct's fields up to the value of this one.
    pub fn skip_to(&mut self, id: i32, kind: u8) -> Result<()> {
        const FOUND: HeaderError = HeaderError::Invalid("");
        let skip = |reader: &mut Self, found, found_kind| match (found, found_kind) == (id, kind) {
            true => Err(FOUND),
            false => reader.skip_field(found_kind),
        };
        match self.fields(skip) {
            Err(FOUND) => Ok(()),
            ended => ended.and(Err(HeaderError::Invalid("lacks a required field"))),
        }
    }

    /// The number and the kind of a list's elements.
    pub fn list_header(&mut self) -> Result<(u64, u8)> {
        let header = self.byte()?;
        Ok((if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() }, header & 15))
    }

    pub fn skip_field(&mut self, kind: u8) -> Result<()> {
        self.skip_field_at(kind, 0)
    }

    /// A boolean field's value is in its kind, but a boolean element takes a byte.
    fn skip_field_at(&mut self, kind: u8, depth: u32) -> Result<()> {
        if matches!(kind, kind::TRUE | kind::FALSE) { Ok(()) } else { self.skip_value(kind, depth) }
    }

    fn skip_value(&mut self, kind: u8, depth: u32) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(HeaderError::Invalid("nests too deeply"));
        }
        match kind {
            kind::TRUE | kind::FALSE | kind::BYTE => self.advance(1),
            kind::I16 | kind::I32 | kind::I64 => self.varint().map(drop),
            kind::DOUBLE => self.advance(8),
            kind::UUID => self.advance(16),
            kind::BINARY => self.varint().and_then(|len| self.advance(len)),
            kind::LIST | kind::SET => {
                let (count, kind) = self.list_header()?;
                (0..count).try_for_each(|_| self.skip_value(kind, depth + 1))
            }
            kind::MAP => {
                let count = self.varint()?;
                let kinds = if count > 0 { self.byte()? } else { 0 };
                (0..count).try_for_each(|_| {
                    self.skip_value(kinds >> 4, depth + 1)?;
                    self.skip_value(kinds & 15, depth + 1)
                })
            }
            kind::STRUCT => self.fields(|reader, _, kind| reader.skip_field_at(kind, depth + 1)),
            _ => Err(HeaderError::Invalid("has a field of an unknown type")),
        }
    }
}

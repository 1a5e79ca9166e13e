//! Finds the blocks of Zstandard frames, and the sections of each (RFC 8878, 3.1).

use bytemuck::{Pod, Zeroable};

use crate::Reason;
use crate::describe::types::little_endian;

const MAGIC: u64 = 0xfd2f_b528;
/// With any lowest four bits.
const SKIPPABLE_MAGIC: u64 = 0x184d_2a50;
const LARGEST_BLOCK: u64 = 128 << 10;
const ANY_SIZE: u32 = u32::MAX;
/// Blocks that make less than this on average would take more scratch memory than output.
const SMALLEST_MEAN_BLOCK: usize = 128;
const FEW_BLOCKS: usize = 1024;

/// The kinds of blocks and of literals share these numbers.
const RAW: u32 = 0;
const REPEATED: u32 = 1;
const COMPRESSED: u32 = 2;
/// What kernels call compressed literals.
const ONE_STREAM: u32 = 2;
const FOUR_STREAMS: u32 = 3;
const REUSED_TABLE: u64 = 3;

/// kernels/zstd/block.cuh explains the fields.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Block {
    stream: u32,
    starts_frame: u32,
    frame_size: u32,
    most_output: u32,
    kind: u32,
    literals_at: u32,
    literals_end: u32,
    pub literals: u32,
    literals_before: u32,
    tree_at: u32,
    pub sequences: u32,
    sequences_before: u32,
    modes_at: [u32; 4],
    end: u32,
    set_by_kernels: [u32; 5],
}

impl Block {
    pub fn of_stream(self, stream: u32) -> Self {
        Self { stream, ..self }
    }

    /// Whether the block makes the input's last `size` bytes as they are.
    pub fn is_the_end(&self, input_len: usize, size: usize) -> bool {
        (self.kind, self.literals_end as usize, self.literals as usize) == (RAW, input_len, size)
            && [ANY_SIZE, self.literals].contains(&self.frame_size)
    }
}

/// The literals, and the sequences with one more for each block.
pub(super) fn totals(blocks: &[Block]) -> (usize, usize) {
    blocks.last().map_or((0, 0), |last| {
        (
            (last.literals_before + last.literals) as usize,
            (last.sequences_before + last.sequences) as usize + 1,
        )
    })
}

/// The input is below 4 GiB.
pub(super) fn blocks(input: &[u8], output_len: usize) -> Result<Vec<Block>, Reason> {
    let mut walker = Walker {
        input: Cursor { bytes: input, at: 0 },
        blocks: Vec::new(),
        output_len,
        room: output_len,
    };
    while walker.input.at < input.len() {
        match walker.input.number(4) {
            Some(MAGIC) => {
                let header = walker.input.frame_header().ok_or(Reason::IrregularFrame)?;
                if header.has_options {
                    return Err(Reason::FrameOptions);
                }
                walker.frame(&header)
            }
            Some(magic) if magic & !15 == SKIPPABLE_MAGIC => {
                walker.input.number(4).and_then(|size| walker.input.skip(size as usize)).map(drop)
            }
            _ => None,
        }
        .ok_or(Reason::IrregularFrame)?;
    }
    Ok(walker.blocks)
}

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

struct FrameHeader {
    /// A checksum or a dictionary.
    has_options: bool,
    content_size: Option<u64>,
    largest_block: u32,
}

impl<'a> Cursor<'a> {
    fn skip(&mut self, size: usize) -> Option<&'a [u8]> {
        let skipped = self.bytes[self.at..].get(..size)?;
        self.at += size;
        Some(skipped)
    }

    fn number(&mut self, size: usize) -> Option<u64> {
        Some(little_endian(self.skip(size)?) as u64)
    }

    fn frame_header(&mut self) -> Option<FrameHeader> {
        const IS_ONE_SEGMENT: usize = 0x20;
        const RESERVED: usize = 0x08;
        const HAS_CHECKSUM: usize = 0x04;
        let flags = self.number(1)? as usize;
        let window = match flags & IS_ONE_SEGMENT {
            0 => Some(self.number(1).map(|byte| (8 + byte % 8) << (7 + byte / 8))?),
            _ => None,
        };
        let dictionary = self.number([0, 1, 2, 4][flags % 4])?;
        let content_size = match flags >> 6 {
            0 if window.is_some() => None,
            1 => Some(self.number(2)? + 256),
            log => Some(self.number(1 << log)?),
        };
        // The reference decoder takes no larger window.
        (flags & RESERVED == 0 && window.is_none_or(|window| window < 1 << 32)).then_some(
            FrameHeader {
                has_options: flags & HAS_CHECKSUM != 0 || dictionary != 0,
                content_size,
                largest_block: window.or(content_size)?.min(LARGEST_BLOCK) as u32,
            },
        )
    }
}

struct Walker<'a> {
    input: Cursor<'a>,
    blocks: Vec<Block>,
    output_len: usize,
    /// The output, less the least that the blocks so far make.
    room: usize,
}

/// Where the frame last described what later blocks may reuse.
#[derive(Default)]
struct Described {
    tree: Option<u32>,
    tables: [Option<u32>; 3],
}

impl Walker<'_> {
    fn frame(&mut self, frame: &FrameHeader) -> Option<()> {
        let (first, mut described) = (self.blocks.len(), Described::default());
        loop {
            let header = self.input.number(3)? as u32;
            let (is_last, kind, size) = (header % 2 == 1, header >> 1 & 3, header >> 3);
            let (begin, (literals, sequences)) = (self.input.at, totals(&self.blocks));
            self.input.skip(if kind == REPEATED { 1 } else { size as usize })?;
            let end = self.input.at;
            let mut block = Block {
                starts_frame: (self.blocks.len() == first).into(),
                frame_size: match frame.content_size.filter(|_| is_last) {
                    Some(size) => u32::try_from(size).ok().filter(|&size| size != ANY_SIZE)?,
                    None => ANY_SIZE,
                },
                most_output: frame.largest_block,
                kind,
                literals_at: begin as u32,
                literals_end: end as u32,
                literals: size,
                literals_before: literals as u32,
                sequences_before: sequences as u32,
                end: end as u32,
                ..Block::default()
            };
            if kind == COMPRESSED {
                let mut body = Cursor { bytes: &self.input.bytes[..end], at: begin };
                block.read_literals_header(&mut body, &mut described)?;
                block.read_sequences_header(&mut body, &mut described)?;
            }
            let least = block.literals + 3 * block.sequences;
            if kind > COMPRESSED
                || size.max(least) > frame.largest_block
                || self.blocks.len() > FEW_BLOCKS + self.output_len / SMALLEST_MEAN_BLOCK
            {
                return None;
            }
            self.room = self.room.checked_sub(least as usize)?;
            self.blocks.push(block);
            if is_last {
                return Some(());
            }
        }
    }
}

impl Block {
    fn read_literals_header(&mut self, body: &mut Cursor, described: &mut Described) -> Option<()> {
        let first = *body.bytes.get(body.at)?;
        let (kind, format) = (u32::from(first % 4), usize::from(first >> 2 & 3));
        let stored = if kind < COMPRESSED {
            self.kind = kind;
            self.literals = (body.number([1, 2, 1, 3][format])? >> (3 + format % 2)) as u32;
            if kind == RAW { self.literals as usize } else { 1 }
        } else {
            let (sizes, bits) = (body.number([3, 3, 4, 5][format])? >> 4, [10, 10, 14, 18][format]);
            self.kind = if format == 0 { ONE_STREAM } else { FOUR_STREAMS };
            self.literals = (sizes % (1 << bits)) as u32;
            if kind == COMPRESSED {
                described.tree = Some(body.at as u32);
            }
            let fewest = if format == 0 { 1 } else { 6 };
            self.tree_at = described.tree.filter(|_| self.literals >= fewest)?;
            (sizes >> bits) as usize
        };
        self.literals_at = body.at as u32;
        body.skip(stored)?;
        self.literals_end = body.at as u32;
        Some(())
    }

    fn read_sequences_header(
        &mut self,
        body: &mut Cursor,
        described: &mut Described,
    ) -> Option<()> {
        self.sequences = match body.number(1)? {
            few @ ..128 => few,
            255 => body.number(2)? + 0x7f00,
            high => (high - 128) << 8 | body.number(1)?,
        } as u32;
        if self.sequences == 0 {
            return (body.at == body.bytes.len()).then_some(());
        }
        let own = body.at as u32;
        let modes = body.number(1).filter(|modes| modes % 4 == 0)?;
        self.modes_at = [own; 4];
        for (code, table) in described.tables.iter_mut().enumerate() {
            if modes >> (6 - 2 * code) & 3 != REUSED_TABLE {
                *table = Some(own);
            }
            self.modes_at[code] = (*table)?;
        }
        Some(())
    }
}

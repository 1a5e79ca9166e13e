//! Claims the memory for strings that pages only refer to: by a code, or as another's prefix.

use std::collections::HashMap;

use arrow_schema::DataType;
use parking_lot::Mutex;

use super::checked::Page;
use super::claims::Claim;
use crate::describe::page_body::{for_each_run, plain_lengths, take_deltas};
use crate::describe::page_header::PageKind;
use crate::registry::ids;
use crate::{Limits, Result};

/// A dictionary entry's offset in arrow-rs, with its length and uses here.
const BYTES_PER_ENTRY: usize = 20;

/// The leaves of byte arrays that one reader of arrow-rs decodes, by their numbers in the file.
pub(super) type Expansions = HashMap<usize, Mutex<Expansion>>;

/// What arrow-rs makes of a dictionary's codes.
#[derive(Clone, Copy, PartialEq)]
enum Output {
    Copies,
    Views,
    /// It copies the strings for a while, once a batch meets another dictionary or encoding.
    Codes {
        is_copying: bool,
    },
}

pub(super) struct Expansion {
    output: Output,
    claim: Claim,
    /// Of a leaf that is not in a list.
    most_values: Option<usize>,
    /// Of the values that were measured.
    longest: usize,
    dictionary: Option<Dictionary>,
    /// This batch's pages of codes that have not been copied.
    deferred: Vec<Page>,
}

struct Dictionary {
    page: Page,
    /// Of each entry, and the greatest. They cost a decompression.
    lengths: Option<(Vec<u32>, usize)>,
    /// Of each entry while its length is unknown, and the greatest.
    uses: (Vec<usize>, usize),
}

impl Expansion {
    pub fn new(data_type: &DataType, most_values: Option<usize>, claim: Claim) -> Self {
        let output = match data_type {
            DataType::Utf8View | DataType::BinaryView => Output::Views,
            DataType::Dictionary(..) => Output::Codes { is_copying: false },
            _ => Output::Copies,
        };
        Self { output, claim, most_values, longest: 0, dictionary: None, deferred: Vec::new() }
    }

    pub fn add(&mut self, page: Page) -> Result<()> {
        let is_dictionary = page.content.kind == PageKind::Dictionary;
        let has_codes = !is_dictionary && page.encoding() == Some(ids::DICTIONARY);
        if let Output::Codes { is_copying: is_copying @ false } = &mut self.output {
            if has_codes {
                self.deferred.push(page);
                return Ok(());
            }
            *is_copying = !self.deferred.is_empty() || !is_dictionary;
            std::mem::take(&mut self.deferred).iter().try_for_each(|page| self.add_codes(page))?;
        }
        if is_dictionary {
            Limits::check_all_available(page.size() + page.content.count * BYTES_PER_ENTRY)?;
            self.dictionary = Some(Dictionary { page, lengths: None, uses: Default::default() });
            Ok(())
        } else if has_codes && self.output != Output::Views {
            self.add_codes(&page)
        } else if page.encoding() == Some(ids::DELTA_BYTE_ARRAY) {
            self.add_prefixes(&page)
        } else {
            Ok(())
        }
    }

    pub fn end_batch(&mut self, is_kept: bool) {
        if let Output::Codes { is_copying } = &mut self.output {
            *is_copying = false;
            // The last one may have rows left.
            self.deferred.drain(..self.deferred.len().saturating_sub(1));
        } else if is_kept {
            return;
        }
        self.claim.withdraw();
    }

    pub fn keep(&mut self) {
        self.claim.keep();
    }

    /// Tries the cheapest bound first. Real files seldom need their exact size.
    fn add_codes(&mut self, page: &Page) -> Result<()> {
        let Some(Dictionary { page: stored, lengths, uses: (uses, most_uses) }) =
            &mut self.dictionary
        else {
            return Ok(());
        };
        let (entries, size) = (page.content.count, stored.size());
        if lengths.is_none() && size > 4 * entries {
            // The codes are less work than the dictionary.
            let before = *most_uses;
            uses.resize(stored.content.count, 0);
            for_each_code(page.values()?, entries, |code, count| {
                if let Some(uses) = uses.get_mut(code) {
                    *uses += count;
                    *most_uses = (*uses).max(*most_uses);
                }
            });
            if self.claim.allow((*most_uses - before).saturating_mul(size)) {
                return Ok(());
            }
        }
        let (lengths, longest) = match lengths {
            Some(known) => known,
            None => {
                let all: Vec<u32> =
                    plain_lengths(stored.values()?).take(stored.content.count).collect();
                let longest = all.iter().max().map_or(0, |&len| len as usize);
                lengths.insert((all, longest))
            }
        };
        if self.claim.allow(entries * *longest) {
            return Ok(());
        }
        let (mut bytes, longest) = (0, *longest);
        for_each_code(page.values()?, entries, |code, count| {
            bytes += count * lengths.get(code).map_or(0, |&len| len as usize);
        });
        self.require(bytes, longest)
    }

    fn add_prefixes(&mut self, page: &Page) -> Result<()> {
        let (size, mut bytes, mut longest) = (page.size(), 0, 0);
        take_deltas(&mut &page.lengths()?[..], page.content.count, |prefix| {
            let len = usize::try_from(prefix).unwrap_or(0).min(size);
            (bytes, longest) = (bytes + len, len.max(longest));
        });
        self.require(bytes, longest)
    }

    fn require(&mut self, bytes: usize, longest: usize) -> Result<()> {
        self.longest = longest.max(self.longest);
        let most = self.most_values.map_or(usize::MAX, |count| count.saturating_mul(self.longest));
        self.claim.require(bytes.min(most.saturating_sub(self.claim.bytes())))
    }
}

fn for_each_code(values: &[u8], entries: usize, mut take: impl FnMut(usize, usize)) {
    if let [width @ ..=32, runs @ ..] = values {
        for_each_run(runs, (*width).into(), entries, |code, count| take(code as usize, count));
    }
}

//! Choices that a fuzzer can steer.

use std::ops::Range;

use fastrand::Rng;

/// Structure comes from the input's bytes while they last. Bulk data comes from `random`.
pub struct Dice<'a> {
    pub bytes: &'a [u8],
    pub random: Rng,
}

impl<'a> Dice<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        let (seed, bytes) = input.split_first_chunk().unwrap_or((&[0; 4], input));
        Self { bytes, random: Rng::with_seed(u32::from_le_bytes(*seed).into()) }
    }

    pub fn roll(&mut self, range: Range<usize>) -> usize {
        match self.bytes.split_off(..if range.len() > 256 { 3 } else { 1 }) {
            Some(bytes) => {
                range.start
                    + bytes.iter().fold(0, |all, &byte| all << 8 | usize::from(byte)) % range.len()
            }
            None => self.random.usize(range),
        }
    }

    pub fn flip(&mut self) -> bool {
        self.roll(0..2) == 1
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.roll(0..choices.len())].clone()
    }

    /// Mostly few, sometimes around a tile's edge or several tiles.
    pub fn rows(&mut self) -> usize {
        let range = self.pick(&[
            0..4,
            0..40,
            0..40,
            0..40,
            0..40,
            0..40,
            0..200,
            0..200,
            509..516,
            0..2100,
            2040..2060,
        ]);
        self.roll(range)
    }

    pub fn null_share(&mut self) -> f32 {
        self.pick(&[0.0, 0.0, 0.1, 0.5, 0.95, 1.0])
    }
}

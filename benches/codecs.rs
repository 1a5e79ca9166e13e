//! Times `Backend::decompress` from pinned memory on 100 MB of text and of sorted keys, as pages of
//! 20 KB and as one buffer, against one core of the host. Rates are of the output, in GB/s.
//!
//!     cargo bench --bench codecs [-- PART_OF_A_CODEC]

mod timing;

use std::io::Read;
use std::time::Instant;

use gpudecode::registry::ids;
use gpudecode::{Backend, CompressedItem, Device};
use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use timing::{Result, median_ms};

const SIZE: usize = 100_000_000;

/// Words with a skewed distribution.
fn text() -> Vec<u8> {
    let word = |_| {
        (0..fastrand::usize(2..11)).map(|_| fastrand::lowercase() as u8).chain(*b" ").collect_vec()
    };
    let words = (0..20_000).map(word).collect_vec();
    let picks = std::iter::repeat_with(|| &words[20_000f64.powf(fastrand::f64()) as usize - 1]);
    picks.flatten().copied().take(SIZE).collect()
}

fn keys() -> Vec<u8> {
    let keys = (0..SIZE / 8).scan(0u64, |key, _| {
        *key += fastrand::u64(..4);
        Some(key.to_le_bytes())
    });
    keys.flatten().collect()
}

fn compress(codec: &str, data: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut stream = Vec::new();
    match codec {
        ids::SNAPPY => Ok(snap::raw::Encoder::new().compress_vec(data)?),
        ids::LZ4_RAW => Ok(lz4_flex::block::compress(data)),
        ids::ZSTD => zstd::bulk::compress(data, 3),
        _ => flate2::bufread::GzEncoder::new(data, Default::default())
            .read_to_end(&mut stream)
            .map(|_| stream),
    }
}

fn main() -> Result<()> {
    let backend = Backend::new(Device::Cuda(0))?;
    let filter =
        std::env::args().skip(1).find(|argument| !argument.starts_with("--")).unwrap_or_default();
    let codecs = [ids::SNAPPY, ids::LZ4_RAW, ids::ZSTD, ids::GZIP]
        .into_iter()
        .filter(|id| id.contains(&filter));
    let kinds = [("text", text()), ("keys", keys())];
    let cases = iproduct!(codecs, &kinds, [20_000, SIZE]).collect_vec();
    let compressed = cases.par_iter().map(|&(codec, (_, data), size)| {
        data.par_chunks(size).map(|page| compress(codec, page)).collect()
    });
    let compressed: Vec<Vec<Vec<u8>>> = compressed.collect::<std::io::Result<_>>()?;
    for ((codec, (kind, data), size), pages) in cases.into_iter().zip(compressed) {
        let (all, mut output, start) = (pages.concat(), data.clone(), Instant::now());
        for (page, output) in pages.iter().zip(output.chunks_mut(size)) {
            backend.registry().codec(codec).ok_or("it is built in")?.decompress(page, output)?;
        }
        let one_core = SIZE as f64 / start.elapsed().as_secs_f64() / 1e9;
        let mut pinned = backend.read_pinned(&all[..], all.len())?;
        let items = pages
            .iter()
            .map(|page| CompressedItem::new(codec, pinned.split_to(page.len()), size))
            .collect_vec();
        for (result, expected) in backend.decompress(&items)?.into_iter().zip(data.chunks(size)) {
            let result = result?;
            assert!(result.on_host.is_none() && *result.array.buffers()[0].to_host()? == *expected);
        }
        let ms = median_ms(|| Ok(backend.decompress(&items).map(drop)?))?;
        println!(
            "{codec:8} {kind} in {:4} {ms:7.2} ms {:6.1} GB/s; one core {one_core:.1}",
            pages.len(),
            SIZE as f64 / ms / 1e6
        );
    }
    Ok(())
}

//! The stored PTX belongs to the kernel sources.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use itertools::Itertools;

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).sorted().collect()
}

#[test]
fn ptx_was_built_from_these_sources() {
    let has =
        |path: &PathBuf, extension: &str| path.extension().is_some_and(|found| found == extension);
    let top = entries(Path::new("kernels"));
    let headers =
        top.iter().flat_map(|folder| entries(folder)).filter(|path| has(path, "cuh")).collect_vec();
    let sources = top.iter().filter(|path| has(path, "cu")).collect_vec();
    assert_eq!(sources.len(), entries(Path::new("kernels/ptx")).len());
    assert!(!sources.is_empty());
    for source in sources {
        let text = [source]
            .into_iter()
            .chain(&headers)
            .flat_map(|path| fs::read(path).unwrap())
            .collect_vec();
        let ptx = File::open(
            Path::new("kernels/ptx").join(source.file_name().unwrap()).with_extension("ptx.gz"),
        )
        .unwrap();
        let stamp =
            BufReader::new(flate2::read::GzDecoder::new(ptx)).lines().next().unwrap().unwrap();
        assert_eq!(
            stamp,
            format!("// sources {:08x}", crc32fast::hash(&text)),
            "{source:?}: run tools/build_ptx.py"
        );
    }
}

//! `gpudecode doctor`.

use anyhow::Result;
use gpudecode::{cuda_version, gpus};
use indicatif::HumanBytes;

use crate::terminal::say;

const REMEDY: [&str; 4] = [
    "No GPU can be used, so files are decoded on the CPU. To use one:",
    "  - it must be an NVIDIA GPU of compute capability 7.5 or later (T4, RTX 20 series or newer);",
    "  - install NVIDIA driver 525 or later, so that `nvidia-smi` works; no CUDA toolkit is needed;",
    "  - in a container, pass the GPU in (`docker run --gpus all`), and check CUDA_VISIBLE_DEVICES.",
];

pub fn run() -> Result<()> {
    say(format!("gpudecode {}", env!("CARGO_PKG_VERSION")))?;
    let mut usable = false;
    match cuda_version().and_then(|version| Ok((version, gpus()?))) {
        Err(error) => say(error.to_string())?,
        Ok(((major, minor), gpus)) => {
            say(format!("driver: CUDA {major}.{minor}"))?;
            for (ordinal, gpu) in gpus.iter().enumerate() {
                let ((major, minor), memory) =
                    (gpu.compute_capability, HumanBytes(gpu.memory_bytes as u64));
                let verdict = gpu.problem.unwrap_or("ready");
                say(format!(
                    "cuda:{ordinal}: {}, compute capability {major}.{minor}, {memory}: {verdict}",
                    gpu.name
                ))?;
                usable |= gpu.problem.is_none();
            }
        }
    }
    if !usable {
        REMEDY.iter().try_for_each(say)?;
    }
    Ok(())
}

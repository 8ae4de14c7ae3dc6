//! A process's place in a parallel job, and names for its output that no other process gets.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Slurm's come last in both lists, because an MPI launcher inherits those of its batch script.
const RANK_VARIABLES: [&str; 6] = [
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
];

pub const LOCAL_RANK_VARIABLES: [&str; 6] = [
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PMI_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
];

const SIZE_VARIABLES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

const LOCAL_SIZE_VARIABLES: [&str; 4] = [
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "PMI_LOCAL_SIZE",
];

/// This process's number in the whole job, if a launcher started it.
pub fn rank() -> Option<usize> {
    first_number(&RANK_VARIABLES)
}

/// Its number among the job's processes on this machine.
pub fn local_rank() -> Option<usize> {
    first_number(&LOCAL_RANK_VARIABLES)
}

/// The number of processes in the whole job.
pub fn size() -> Option<usize> {
    first_number(&SIZE_VARIABLES)
}

/// The number of those on this machine.
pub fn local_size() -> Option<usize> {
    first_number(&LOCAL_SIZE_VARIABLES)
}

fn first_number(variables: &[&str]) -> Option<usize> {
    variables.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok())
}

/// Where this process's files go: `folder/rank3` in a job, and otherwise `folder` itself.
pub fn rank_folder(folder: &Path) -> PathBuf {
    rank().map_or_else(|| folder.into(), |rank| folder.join(format!("rank{rank}")))
}

/// Makes a file or folder for this process alone, and returns its path.
///
/// For `trace.json` that is `trace.rank3.json` in a job, and otherwise `trace.json` itself. If the
/// name is taken the process id is added, as in `trace.pid512.json`, and then a counter.
/// `create` must fail on what exists, as `File::create_new` and `fs::create_dir` do.
pub fn create_output<T>(
    path: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(PathBuf, T)> {
    create_first(names(path, rank()), create)
}

/// Calls `create` on each path in turn, until it finds one that is not taken.
pub fn create_first<T>(
    paths: impl IntoIterator<Item = PathBuf>,
    mut create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(PathBuf, T)> {
    for path in paths {
        match create(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            result => return result.map(|made| (path, made)),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

/// The names that [`create_output`] tries, without end.
pub fn names(path: &Path, rank: Option<usize>) -> impl Iterator<Item = PathBuf> {
    let rank = rank.map(|rank| format!(".rank{rank}")).unwrap_or_default();
    (0u64..).map(move |attempt| {
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(&rank);
        match attempt {
            0 => {}
            1 => name.push(format!(".pid{}", std::process::id())),
            _ => name.push(format!(".pid{}-{attempt}", std::process::id())),
        }
        path.with_file_name(name).with_added_extension(path.extension().unwrap_or_default())
    })
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn a_taken_name_is_never_given_again() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let create = |name: &str, rank| {
            let made =
                create_first(names(&folder.path().join(name), rank), |path| File::create_new(path));
            made.map(|(path, _)| path.file_name().unwrap().to_string_lossy().into_owned())
        };
        let pid = std::process::id();
        assert_eq!(create("a.json", None)?, "a.json");
        assert_eq!(create("a.json", None)?, format!("a.pid{pid}.json"));
        assert_eq!(create("a.json", None)?, format!("a.pid{pid}-2.json"));
        assert_eq!(create("a.json", Some(3))?, "a.rank3.json");
        assert_eq!(create("a.json", Some(3))?, format!("a.rank3.pid{pid}.json"));
        assert_eq!(create("plain", Some(0))?, "plain.rank0");
        assert_eq!(create("missing/a", None).unwrap_err().kind(), ErrorKind::NotFound);
        Ok(())
    }
}

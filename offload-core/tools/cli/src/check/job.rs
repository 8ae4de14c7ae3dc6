//! Makes one report of a job in which each rank runs `offload check`, as under `mpirun offload check`.
//!
//! The ranks' commands meet in a folder whose name they all derive from the launcher's variables.
//! 1. Before it starts its program, each creates `N.running` there.
//! 2. When the program has ended, it posts its own report as `N.json`, and removes `N.running`.
//! 3. If its program succeeded and another rank is still running, it leaves the rest to that one.
//! 4. Otherwise it takes the folder's lock, joins all the reports that are there, and publishes the
//!    result. The last rank removes the folder.
//!
//! A launcher ends the whole job when one rank fails, and the others may be waiting for that rank.
//! So a rank whose program failed waits only briefly for them before step 4. Those that end later
//! publish again, and print the report a second time only if it has gained a finding. Without such a
//! finding, one that the launcher is ending publishes nothing: it may be killed halfway through a file.
//!
//! A rank that cannot use the folder reports by itself, so no finding is ever lost. Only files are
//! used, since cluster file systems often lack locks.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use offload_formats::job;

use super::report::Report;

/// How long a rank waits for those that have not started, or for the rest after its own failure.
const PATIENCE: Duration = Duration::from_secs(3);
/// The same once the launcher is ending the job. Open MPI kills what is left after a second.
const PATIENCE_WHEN_ENDED: Duration = Duration::from_millis(300);
/// A rank that holds the lock for this long has been killed.
const LONGEST_LOCK: Duration = Duration::from_secs(30);

/// What launchers tell one job from another by.
const JOB_VARIABLES: [&str; 7] = [
    "OMPI_MCA_orte_precondition_transports",
    "PMIX_NAMESPACE",
    "PMI_JOBID",
    "PMI_KVSNAME",
    "PALS_APID",
    "SLURM_STEP_ID",
    "SLURM_JOB_ID",
];

/// One rank's part in the meeting.
pub struct Member {
    folder: PathBuf,
    rank: usize,
    size: usize,
}

/// The report of the ranks that have ended so far.
pub struct Gathered {
    pub report: Report,
    /// The lowest of the ranks that have met, whether or not it has ended.
    pub first_rank: usize,
    /// No rank has printed a report with these findings.
    pub is_news: bool,
}

impl Member {
    /// `None` outside a job of several ranks, or if the folder cannot be used.
    pub fn join() -> Option<Self> {
        let (rank, size) = (job::rank()?, job::size().filter(|&size| size > 1)?);
        // The ranks on other machines are more likely to share the working folder.
        let shared = (job::local_size() != Some(size)).then(std::env::current_dir);
        let parents = shared.and_then(Result::ok).into_iter().chain([temporary_folder()]);
        let name = format!(".offload-check-job-{:016x}", job_key());
        let mut members = parents.map(|parent| Self { folder: parent.join(&name), rank, size });
        let member = members.find(|member| make_private(&member.folder).is_ok())?;
        // A rank that runs a second check may find its first one still there.
        if member.file("json").exists() {
            return None;
        }
        File::create_new(member.file("running")).ok().map(|_| member)
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.rank))
    }

    /// The ranks that have a file with this extension, in order.
    fn ranks_with(&self, extension: &str) -> Vec<usize> {
        let names = self.folder.read_dir().into_iter().flatten().flatten();
        let ranks = names.filter_map(|entry| {
            entry.file_name().to_str()?.strip_suffix(extension)?.strip_suffix('.')?.parse().ok()
        });
        let mut ranks: Vec<_> = ranks.collect();
        ranks.sort_unstable();
        ranks
    }

    /// Posts this rank's report, and calls `publish` unless another rank is going to.
    /// After an error, the report must be published by itself.
    pub fn finish<T>(
        self,
        own: &Report,
        publish: impl FnOnce(Gathered) -> T,
    ) -> io::Result<Option<T>> {
        // SAFETY: it has no precondition. The launcher must not end us before the report is out.
        unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
        fs::write(self.file("running"), serde_json::to_vec(own)?)?;
        fs::rename(self.file("running"), self.file("json"))?;

        let is_ended = matches!(own.signal, Some(libc::SIGTERM | libc::SIGINT | libc::SIGKILL));
        let is_running = || !self.ranks_with("running").is_empty();
        wait(if is_ended { PATIENCE_WHEN_ENDED } else { PATIENCE }, || match is_running() {
            true => own.has_succeeded() || !self.ranks_with("printed").is_empty(),
            false => self.ranks_with("json").len() >= self.size || !self.folder.exists(),
        });
        if own.has_succeeded() && is_running() {
            return Ok(None);
        }

        let lock = self.folder.join("lock");
        wait(LONGEST_LOCK, || {
            !File::create_new(&lock).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists)
        });
        // In this order, a rank that ends meanwhile is either read or left to publish for itself.
        let (running, ranks) = (self.ranks_with("running"), self.ranks_with("json"));
        if !ranks.contains(&self.rank) {
            // The last rank has published our report, and removed the folder.
            return Ok(None);
        }
        let read = |rank| -> io::Result<Report> {
            Ok(serde_json::from_slice(&fs::read(self.folder.join(format!("{rank}.json")))?)?)
        };
        let result = ranks.iter().map(read).collect::<io::Result<Vec<_>>>().map(|mut reports| {
            // The ranks that the launcher ended do not say why the job failed.
            reports.sort_by_key(|report| report.signal.is_some_and(|it| it == libc::SIGTERM));
            let report = Report { job_size: Some(self.size), ..Report::join(reports) };
            let first_rank = ranks[0].min(running.first().copied().unwrap_or(usize::MAX));
            let marker =
                File::create_new(self.folder.join(format!("{}.printed", report.findings.len())));
            let is_news = !marker.is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
            (is_news || !is_ended).then(|| publish(Gathered { report, first_rank, is_news }))
        });
        // A rank that joins too late must find either the whole folder or none.
        let removed = self.folder.with_extension(format!("{}.removed", self.rank));
        match running.is_empty() && !is_running() && fs::rename(&self.folder, &removed).is_ok() {
            true => _ = fs::remove_dir_all(removed),
            false => _ = fs::remove_file(lock),
        }
        result
    }
}

impl Drop for Member {
    /// If the program could not start, the other ranks must not count on this one.
    fn drop(&mut self) {
        if fs::remove_file(self.file("running")).is_ok() {
            let _ = fs::remove_dir(&self.folder);
        }
    }
}

/// A launcher removes its own temporary folder, even after it has killed the job.
pub fn temporary_folder() -> PathBuf {
    let launchers = std::env::var_os("PMIX_SERVER_TMPDIR").map(PathBuf::from);
    launchers
        .filter(|folder| tempfile::tempfile_in(folder).is_ok())
        .unwrap_or_else(std::env::temp_dir)
}

/// The same for all ranks of one job that run one command.
fn job_key() -> u64 {
    let mut hasher = DefaultHasher::new();
    let values = JOB_VARIABLES.map(std::env::var_os);
    // MPICH's launcher names no job, but its ranks on one machine have the same parent. The id of
    // a Slurm allocation is not enough, since that may run many jobs.
    if values[..JOB_VARIABLES.len() - 1].iter().all(Option::is_none) {
        std::os::unix::process::parent_id().hash(&mut hasher);
        fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
    }
    // Ranks may run different programs, but the options must agree.
    let options = std::env::args_os().take_while(|word| word != "--");
    (values, options.collect::<Vec<_>>()).hash(&mut hasher);
    hasher.finish()
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(folder)?;
    // SAFETY: it has no precondition.
    match folder.symlink_metadata()?.uid() == unsafe { libc::geteuid() } {
        true => Ok(()),
        false => Err(ErrorKind::PermissionDenied.into()),
    }
}

fn wait(longest: Duration, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < longest {
        std::thread::sleep(Duration::from_millis(20));
    }
}

//! The *trimmer*: a thread that frees a pool's idle memory while the program is not offloading, when
//! another library may want it. It runs only while much is idle, or a call to free was put off.

use std::ffi::c_void;
use std::time::Duration;

use super::Pool;
use crate::base::{shutdown, sync};

const ROUND: Duration = Duration::from_millis(20);

/// Returns whether the thread started.
pub(super) fn start(pool: &'static Pool) -> bool {
    extern "C" fn run(pool: *mut c_void) -> *mut c_void {
        // SAFETY: the argument is a pool, which is never freed.
        let pool = unsafe { &*pool.cast::<Pool>() };
        while pool.shared.lock().reserve.keeps_trimmer() {
            std::thread::sleep(ROUND);
            if !tidy(pool) {
                pool.shared.lock().reserve.lose_trimmer();
                break;
            }
        }
        std::ptr::null_mut()
    }
    sync::spawn(run, std::ptr::from_ref(pool).cast_mut().cast())
}

/// Runs one round, and returns whether to go on. A driver's error only ends the thread: the program
/// will meet the fault at its next use of the device.
fn tidy(pool: &'static Pool) -> bool {
    let tidy = || {
        pool.driver.bind_thread().is_ok_and(|previous| {
            let swept = pool.sweep();
            pool.driver.unbind_thread(previous).and(swept).is_ok()
        })
    };
    shutdown::unless_exiting(tidy).unwrap_or(false)
}

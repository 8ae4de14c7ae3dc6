//! The way in for the `offload` command. Each function is described where [`Requests`] is defined.

use offload_formats::launch::{Image, Outcome};
use offload_formats::observer::{ROption, RSlice, RStr, RString, RVec, Span, VERSION};
use offload_formats::request::{Info, Prepared, Replay, Requests, Verdict};

use super::or_abort;
use crate::base::libomp::{self, OffloadPolicy};
use crate::device::platform;
use crate::openmp::record::replay;

#[unsafe(export_name = "__offload_rs_requests")]
static REQUESTS: Requests = Requests {
    version: VERSION,
    info,
    judge,
    without_unified_memory,
    is_offloading_disabled,
    reserve,
    register,
    device_names,
    prepare,
};

fn answer<T>(work: impl FnOnce() -> T) -> T {
    or_abort(None, || Ok(work()))
}

extern "C" fn info() -> Info {
    answer(platform::info)
}

extern "C" fn judge(image: RSlice<u8>) -> Verdict {
    answer(|| platform::judge(&image))
}

extern "C" fn without_unified_memory(devices: RSlice<RString>) -> RVec<RString> {
    answer(|| platform::without_unified_memory(&devices))
}

extern "C" fn is_offloading_disabled() -> bool {
    answer(|| libomp::offload_policy() == OffloadPolicy::Disabled)
}

extern "C" fn reserve(spans: RSlice<Span>, for_gpu: bool) -> bool {
    answer(|| replay::reserve(&spans, for_gpu))
}

extern "C" fn register(image: Image, kernel: ROption<RStr>) -> Outcome<()> {
    answer(|| Outcome::of(|| replay::register(image, kernel.into_option().map(Into::into))))
}

extern "C" fn device_names() -> RVec<RString> {
    answer(|| {
        let count = platform::count();
        platform::numbered().take(count).map(|it| it.listing.identity.name.clone()).collect()
    })
}

extern "C" fn prepare(replay: &Replay) -> Outcome<Prepared> {
    answer(|| Outcome::of(|| replay::prepare(replay)))
}

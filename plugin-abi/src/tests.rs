//! The boundary, crossed through the vtable of a plugin that misbehaves.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::extension::NATIVE_HANDLES;
use crate::*;

/// Every device call panics, except those that make a queue and an event.
pub(crate) struct Faulty;

static EVENT_DROPPED: AtomicBool = AtomicBool::new(false);

pub(crate) struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        EVENT_DROPPED.store(true, Ordering::Relaxed);
        panic!("dropped");
    }
}

impl Plugin for Faulty {
    type Device = Self;

    const NAME: &'static str = "faulty";

    fn accepts(image: &[u8]) -> Result<()> {
        match image {
            b"literal" => panic!("a literal"),
            b"formatted" => panic!("{} bytes", image.len()),
            b"other" => std::panic::panic_any(7),
            _ => Err(Error::out_of_memory("no room")),
        }
    }

    fn load() -> Result<Self> {
        Ok(Self)
    }

    fn devices(&self) -> Result<Vec<DeviceIdentity>> {
        panic!("devices")
    }

    fn rank(&self, _: u32, _: &[u8]) -> Result<u32> {
        panic!("rank")
    }

    fn open(&'static self, _: u32, _: &DeviceOptions) -> Result<Self> {
        Ok(Self)
    }
}

macro_rules! panicking {
    ($($($keyword:ident)+ ($($parameter:ty),*) -> $out:ty;)*) => {$(
        $($keyword)+ (&self, $(_: $parameter),*) -> $out {
            panic!(stringify!($($keyword)+))
        }
    )*};
}

impl Device for Faulty {
    type Queue = ();
    type Event = PanicsWhenDropped;
    type Module = ();
    type Kernel = ();

    fn create_queue(&'static self) -> Result<()> {
        Ok(())
    }

    fn create_event(&'static self) -> Result<PanicsWhenDropped> {
        Ok(PanicsWhenDropped)
    }

    panicking! {
        fn facts() -> DeviceFacts;
        fn allocate(MemoryKind, usize) -> Result<Address>;
        unsafe fn free(MemoryKind, Address, usize) -> Result<()>;
        fn available_memory() -> Result<usize>;
        unsafe fn pin(Address, usize) -> Result<Address>;
        unsafe fn unpin(Address) -> Result<()>;
        unsafe fn copy(&(), &Transfer) -> Result<()>;
        unsafe fn fill(&(), Address, u8, usize) -> Result<()>;
        unsafe fn launch(&(), &(), &Launch) -> Result<()>;
        fn wait(&()) -> Result<()>;
        fn poll(&()) -> Result<bool>;
        fn record(&(), &PanicsWhenDropped) -> Result<()>;
        fn order_after(&(), &PanicsWhenDropped) -> Result<()>;
        fn wait_event(&PanicsWhenDropped) -> Result<()>;
        fn load_module(&[u8]) -> Result<()>;
        fn global(&(), &CStr) -> Result<Option<Global>>;
        fn kernel(&(), &CStr) -> Result<Option<((), KernelFacts)>>;
    }
}

fn plugin() -> client::Plugin {
    client::Plugin::linked::<Faulty>()
}

fn device() -> Result<client::Device> {
    plugin().load()?.open(0, &DeviceOptions::default())
}

#[track_caller]
fn assert_panicked<T>(result: Result<T>, text: &str) {
    let error = result.err().expect("the call succeeded");
    assert_eq!(error.kind(), ErrorKind::PANICKED);
    assert_eq!(error.to_string(), format!("the plugin panicked: {text}"));
}

#[test]
fn an_error_keeps_its_kind_and_message() {
    let error = plugin().accepts(b"").unwrap_err();
    assert_eq!((error.kind(), error.to_string()), (ErrorKind::OUT_OF_MEMORY, "no room".into()));
}

#[test]
fn a_panic_becomes_an_error_with_its_message() {
    assert_panicked(plugin().accepts(b"literal"), "a literal");
    assert_panicked(plugin().accepts(b"formatted"), "9 bytes");
    assert_panicked(plugin().accepts(b"other"), "no message");
}

#[test]
fn panics_stop_at_drivers_devices_and_queues() -> Result<()> {
    assert_panicked(plugin().load()?.devices(), "devices");
    let device = device()?;
    assert_panicked(device.facts(), "fn facts");
    assert_panicked(device.allocate(MemoryKind::Device, 1), "fn allocate");
    assert_panicked(device.load_module(b""), "fn load_module");
    assert_panicked(device.create_queue()?.wait(), "fn wait");
    Ok(())
}

#[test]
fn a_panic_in_a_drop_stops_at_the_boundary() -> Result<()> {
    drop(device()?.create_event()?);
    assert!(EVENT_DROPPED.load(Ordering::Relaxed));
    Ok(())
}

#[test]
fn an_unknown_extension_is_null() {
    let extension = export::table::<Faulty>().extension;
    assert!(!extension(NATIVE_HANDLES).is_null());
    assert!(extension(0).is_null() && extension(u32::MAX).is_null());
}

#[test]
fn an_optional_call_that_a_plugin_lacks_is_unsupported() -> Result<()> {
    let error = device()?.create_queue()?.native_handles().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UNSUPPORTED);
    Ok(())
}

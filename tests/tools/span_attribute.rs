//! The attribute `measure` leaves the meaning of a function as it is.
#![forbid(unused_variables)]

use std::cell::RefCell;
use std::error::Error;
use std::fmt::Debug;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use profpipe_spans::measure;

fn finish<T>(future: impl Future<Output = T>) -> T {
    let Poll::Ready(output) = pin!(future).poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("it waits")
    };
    output
}

struct Noisy<'a>(char, &'a RefCell<String>);

impl Drop for Noisy<'_> {
    fn drop(&mut self) {
        self.1.borrow_mut().push(self.0);
    }
}

macro_rules! with_and_without {
    ($body:block) => {
        #[measure]
        fn from_macro() -> u8 $body
    };
}
with_and_without!({ 7 });

impl Noisy<'_> {
    async fn plain(self, a: Noisy<'_>, _b: Noisy<'_>, mut c: Noisy<'_>) {
        c.1.borrow_mut().push(std::mem::replace(&mut c.0, a.0.min(self.0).to_ascii_uppercase()));
    }

    #[measure]
    async fn measured(self, a: Noisy<'_>, _b: Noisy<'_>, mut c: Noisy<'_>) {
        c.1.borrow_mut().push(std::mem::replace(&mut c.0, a.0.min(self.0).to_ascii_uppercase()));
    }
}

#[test]
fn parameters_are_dropped_in_the_usual_order() {
    let (plain, measured) = (RefCell::default(), RefCell::default());
    let [this, a, b, c] = ['s', 'a', 'b', 'c'].map(|it| Noisy(it, &plain));
    finish(this.plain(a, b, c));
    let [this, a, b, c] = ['s', 'a', 'b', 'c'].map(|it| Noisy(it, &measured));
    finish(this.measured(a, b, c));
    assert_eq!(measured, plain);
}

#[measure]
async fn coerced<F: Fn(u8) -> u8>(text: &str, f: F) -> Result<impl Debug + use<F>, Box<dyn Error>> {
    #![allow(clippy::needless_return)]
    if text.is_empty() {
        return Err(Box::new(std::fmt::Error));
    }
    return Ok(f(text.parse()?));
}

#[measure]
async fn endless() -> ! {
    loop {
        std::future::pending::<()>().await;
    }
}

#[test]
fn unusual_signatures_compile_and_run() {
    assert_eq!(format!("{:?}", finish(coerced("3", |it| it + from_macro()))), "Ok(10)");
    assert!(pin!(endless()).poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[test]
fn nested_futures_do_not_double() {
    #[measure]
    async fn inner() -> u8 {
        let buffer = [1; 4096];
        std::future::ready(()).await;
        std::hint::black_box(&buffer)[0]
    }
    #[measure]
    async fn outer() -> u8 {
        inner().await
    }
    assert!(size_of_val(&outer()) < 4096 + 512);
}

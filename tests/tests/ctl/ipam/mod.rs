//! `ipam` and `endpoint`.

mod check;
mod looking;

//! The URLs of an approval, and the tokens in them.

use eventfan_core::LINK_TOKEN_PREFIX;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

const TOKEN_BYTES: usize = 20;

/// Makes tokens from a key that never leaves this process.
///
/// An approval stores a token's digest before the token is sent, so any worker can check it and none can make it
/// again from the store. Since a process always makes the same token for one person, retries add no digests.
pub struct Signer([u8; 32]);

impl Signer {
    pub fn new() -> Self {
        Self(random())
    }

    pub fn token(&self, approval: &str, step: usize, person: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length");
        let code = mac
            .chain_update(format!("{approval}/{step}/{person}"))
            .finalize()
            .into_bytes();
        format!("{LINK_TOKEN_PREFIX}{}", hex::encode(&code[..TOKEN_BYTES]))
    }
}

pub fn digest(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}

/// Where the holder of `token` decides.
pub fn decision_url(public_url: &str, approval: &str, token: &str) -> String {
    format!("{public_url}/approvals/{approval}/decide/{token}")
}

/// Ids follow from cases and can be guessed, so the URL ends in a random key. It lets its holder decide nothing.
pub fn new_status_url(public_url: &str, approval: &str) -> String {
    format!(
        "{public_url}/approvals/{approval}/status/{}",
        hex::encode(random::<16>())
    )
}

pub fn opens_status(status_url: &str, key: &str) -> bool {
    status_url
        .rsplit_once('/')
        .is_some_and(|(_, own)| digest(own) == digest(key))
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

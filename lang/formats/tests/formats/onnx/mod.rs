mod build;
mod early;
mod functions;
mod interface;
mod regions;
mod saving;
mod unknown;
mod versions;

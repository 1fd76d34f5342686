#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace assay {

/// Replaces `path` with `contents`, creating folders as needed. Whatever happens meanwhile (another writer, a full
/// disk, a kill), `path` holds either its old contents or one writer's whole new ones. Throws InvalidArgument.
void write_atomically(const std::filesystem::path& path, std::span<const std::byte> contents);

/// Creates the folders of `path`, and throws InvalidArgument if it cannot be written: better before long work than
/// after.
void require_writable(const std::filesystem::path& path);

}  // namespace assay

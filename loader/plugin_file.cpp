#include "loader/plugin_file.hpp"

#include "loader/failure.hpp"
#include "loader/names.hpp"

#include <evloom/descriptor.hpp>

#define BOOST_DLL_USE_STD_FS
#include <boost/dll/runtime_symbol_info.hpp>
#include <boost/dll/shared_library.hpp>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <filesystem>

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#ifdef __ELF__
#include <elf.h>
#endif

namespace evloom::loader {
namespace {

constexpr const char* entry_name = "evloom_backend_v1";
constexpr std::size_t longest_name = 32;
// Fields are only appended, so this stays the size of the first table of this major version.
constexpr std::size_t smallest_table = offsetof(evloom_backend, arm) + sizeof(evloom_backend::arm);

// The checks below throw Failure.

Failure bad_format(std::string reason) {
    return failure(std::errc::executable_format_error, std::move(reason));
}

void expect(bool holds, std::string_view otherwise) {
    if (!holds) {
        throw bad_format(std::string{otherwise});
    }
}

void expect_success(long result, const char* complaint) {
    if (const int error = errno; result < 0) {
        throw failed_call(complaint, error);
    }
}

// dyld needs no such check: it compares the segments of a Mach-O file with the file's size.
void check_contents([[maybe_unused]] int fd, [[maybe_unused]] std::uint64_t size) {
#ifdef __ELF__
    constexpr bool is_64_bit = sizeof(void*) == 8;
    using Segment = std::conditional_t<is_64_bit, Elf64_Phdr, Elf32_Phdr>;
    const auto expect_part = [size](std::uint64_t offset, std::uint64_t length) {
        if (offset > size || length > size - offset) {
            throw bad_format("the file is truncated at " + std::to_string(size) + " bytes");
        }
    };

    std::conditional_t<is_64_bit, Elf64_Ehdr, Elf32_Ehdr> header{};
    expect_success(::pread(fd, &header, sizeof header, 0), "cannot read the file");
    expect(std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0, "not a shared library");
    expect_part(0, sizeof header);
    expect(header.e_ident[EI_CLASS] == (is_64_bit ? ELFCLASS64 : ELFCLASS32) &&
               header.e_type == ET_DYN && header.e_phentsize == sizeof(Segment),
           "not a shared library for this kind of machine");
    expect_part(header.e_phoff, header.e_phnum * sizeof(Segment));
    expect_part(header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize);

    std::vector<Segment> segments(header.e_phnum);
    expect_success(::pread(fd, segments.data(), segments.size() * sizeof(Segment),
                           static_cast<off_t>(header.e_phoff)),
                   "cannot read the file");
    for (const Segment& segment : segments) {
        if (segment.p_type == PT_LOAD) {
            expect_part(segment.p_offset, segment.p_filesz);
        }
    }
#endif
}

/// Refuses what must not be handed to dlopen, which blocks on a FIFO and raises SIGBUS on a
/// truncated library.
void check_file(const std::string& path) {
    struct stat status {};
    expect_success(::stat(path.c_str(), &status), "cannot open the file");
    expect(S_ISREG(status.st_mode), "not a regular file");
    expect(status.st_size != 0, "the file is empty");
    const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    expect_success(file.get(), "cannot open the file");
    check_contents(file.get(), status.st_size);
}

bool is_valid_name(const char* text) {
    const std::string_view name{text, text != nullptr ? ::strnlen(text, longest_name + 1) : 0};
    return name.size() <= longest_name && !same_name(name, "") && !same_name(name, "auto") &&
           name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

void check_table(const evloom_backend* table) {
    if (table == nullptr) {
        throw bad_format(std::string{entry_name} + " returned no table");
    }
    if (table->size < smallest_table) {
        throw bad_format("its table is too small: " + std::to_string(table->size) +
                         " bytes, where " + std::to_string(smallest_table) + " are needed");
    }
    if (!is_valid_name(table->name)) {
        throw bad_format("bad name: it must be up to " + std::to_string(longest_name) +
                         " lower-case letters, digits and underscores, and not auto");
    }
    const bool embeds = (table->capabilities & EVLOOM_CAN_EMBED) != 0;
    expect(table->create != nullptr, "its table lacks the slot create");
    expect(table->destroy != nullptr, "its table lacks the slot destroy");
    expect(table->apply != nullptr, "its table lacks the slot apply");
    expect(table->wait != nullptr, "its table lacks the slot wait");
    expect(!embeds || table->pollable_fd != nullptr, "its table lacks the slot pollable_fd");
    expect(!embeds || table->arm != nullptr, "its table lacks the slot arm");
}

const evloom_backend* table_of(const boost::dll::shared_library& library) {
    if (library.has(entry_name)) {
        return library.get<const evloom_backend*()>(entry_name)();
    }
    for (int version = 0; version < 100; ++version) {
        const std::string number = std::to_string(version);
        expect(!library.has("evloom_backend_v" + number),
               "built for plugin interface version " + number + "; this evloom has version 1");
    }
    throw bad_format(std::string{"not a plugin: it does not export "} + entry_name);
}

/// Takes the handle over into an object whose destructor never runs.
void keep_loaded(boost::dll::shared_library library) {
    alignas(boost::dll::shared_library) std::byte storage[sizeof library];
    new (storage) boost::dll::shared_library{std::move(library)};
}

Candidate passed_over(const std::string& path, Failure failure) {
    Candidate candidate{.name = stem_of(path), .path = path};
    mark_unusable(candidate, std::move(failure));
    return candidate;
}

} // namespace

std::string own_location() {
    static const char anchor = 0;
    std::error_code error;
    return std::filesystem::canonical(boost::dll::symbol_location(anchor, error), error);
}

std::string stem_of(const std::string& path) {
    const std::size_t start = path.rfind('/') + 1;
    return path.substr(start, path.rfind('.') - start);
}

LoadResult load_plugin(const std::string& path) try {
    check_file(path);
    boost::dll::shared_library library;
    std::error_code error;
    library.load(path, error, boost::dll::load_mode::rtld_now);
    if (error) {
        // dlopen has no errno, so a want of memory cannot be told from a missing dependency.
        const char* why = ::dlerror();
        const std::string reason = std::string{"cannot load: "} + (why != nullptr ? why : "");
        return {passed_over(path, bad_format(reason)), false};
    }
    const evloom_backend* table = table_of(library);
    check_table(table);
    keep_loaded(std::move(library));
    return {describe_plugin(*table, path), true};
} catch (const Failure& failure) {
    throw_if_out_of_descriptors(failure, path);
    return {passed_over(path, failure), failure.error != std::errc::not_enough_memory};
}

Candidate describe_plugin(const evloom_backend& table, const std::string& path) {
    return {.name = table.name,
            .path = path,
            .rank = table.rank,
            .capabilities = static_cast<Capabilities>(table.capabilities),
            .resolution = std::chrono::nanoseconds{table.resolution_ns},
            .table = &table};
}

} // namespace evloom::loader

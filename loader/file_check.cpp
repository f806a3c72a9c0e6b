#include "loader/file_check.hpp"

#include <evloom/descriptor.hpp>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __ELF__
#include <elf.h>
#endif

namespace evloom::loader {
namespace {

Failure bad_format(std::string reason) {
    return failure(std::errc::executable_format_error, std::move(reason));
}

#ifdef __ELF__

constexpr bool is_64_bit = sizeof(void*) == 8;
using FileHeader = std::conditional_t<is_64_bit, Elf64_Ehdr, Elf32_Ehdr>;
using SegmentHeader = std::conditional_t<is_64_bit, Elf64_Phdr, Elf32_Phdr>;

std::optional<Failure> check_contents(int fd, std::uint64_t size) {
    const auto holds = [&](std::uint64_t offset, std::uint64_t length) {
        return offset <= size && length <= size - offset;
    };
    const auto truncated = [&] {
        return bad_format("the file is truncated at " + std::to_string(size) + " bytes");
    };

    FileHeader header{};
    if (::pread(fd, &header, sizeof header, 0) < 0) {
        return failed_call("cannot read the file", errno);
    }
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
        return bad_format("not a shared library");
    }
    if (!holds(0, sizeof header)) {
        return truncated();
    }
    if (header.e_ident[EI_CLASS] != (is_64_bit ? ELFCLASS64 : ELFCLASS32) ||
        header.e_type != ET_DYN || header.e_phentsize != sizeof(SegmentHeader)) {
        return bad_format("not a shared library for this kind of machine");
    }
    if (!holds(header.e_phoff, header.e_phnum * sizeof(SegmentHeader)) ||
        !holds(header.e_shoff, std::uint64_t{header.e_shnum} * header.e_shentsize)) {
        return truncated();
    }

    std::vector<SegmentHeader> segments(header.e_phnum);
    if (::pread(fd, segments.data(), segments.size() * sizeof(SegmentHeader),
                static_cast<off_t>(header.e_phoff)) < 0) {
        return failed_call("cannot read the file", errno);
    }
    for (const SegmentHeader& segment : segments) {
        if (segment.p_type == PT_LOAD && !holds(segment.p_offset, segment.p_filesz)) {
            return truncated();
        }
    }
    return std::nullopt;
}

#else

// dyld compares the segments of a Mach-O file with its size before it maps them.
std::optional<Failure> check_contents(int, std::uint64_t) {
    return std::nullopt;
}

#endif

} // namespace

std::optional<Failure> check_library_file(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) {
        return failed_call("cannot open the file", errno);
    }
    if (!S_ISREG(status.st_mode)) {
        return bad_format("not a regular file");
    }
    if (status.st_size == 0) {
        return bad_format("the file is empty");
    }
    const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (!file) {
        return failed_call("cannot open the file", errno);
    }
    return check_contents(file.get(), status.st_size);
}

} // namespace evloom::loader

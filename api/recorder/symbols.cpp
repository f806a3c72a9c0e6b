#include "api/recorder/symbols.hpp"

#include <evloom/descriptor.hpp>

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include <fcntl.h>
#ifdef __ELF__
#include <elf.h>
#include <link.h>
#endif

namespace evloom::recorder {

#ifdef __ELF__

namespace {

constexpr bool is_64_bit = sizeof(void*) == 8;
using ElfHeader = std::conditional_t<is_64_bit, Elf64_Ehdr, Elf32_Ehdr>;
using ElfSection = std::conditional_t<is_64_bit, Elf64_Shdr, Elf32_Shdr>;
using ElfSymbol = std::conditional_t<is_64_bit, Elf64_Sym, Elf32_Sym>;

/// Returns fewer records at the end of the file. A mapping would raise SIGBUS if the file shrank.
template <typename Record>
std::vector<Record> read_records(const Descriptor& file, std::uint64_t offset, std::size_t count) {
    std::vector<Record> records(count);
    const ssize_t size =
        ::pread(file.get(), records.data(), count * sizeof(Record), static_cast<off_t>(offset));
    records.resize(std::max<ssize_t>(size, 0) / sizeof(Record));
    return records;
}

/// Calls `visit(symbol, name)` for each symbol in that kind of table, where `name()` reads the
/// name. Returns false if the file cannot be read.
template <typename Visit>
bool for_each_symbol(const char* path, unsigned table_type, Visit visit) {
    constexpr std::size_t longest_name = 2048;
    const Descriptor file = above_standard_streams(::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    const auto header = read_records<ElfHeader>(file, 0, 1);
    if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0 ||
        header[0].e_shentsize != sizeof(ElfSection)) {
        return false;
    }
    const auto sections = read_records<ElfSection>(file, header[0].e_shoff, header[0].e_shnum);
    const auto table = std::ranges::find(sections, table_type, &ElfSection::sh_type);
    if (table == sections.end() || table->sh_link >= sections.size()) {
        return !sections.empty();
    }
    const std::uint64_t names = sections[table->sh_link].sh_offset;
    const std::uint64_t count = table->sh_size / sizeof(ElfSymbol);
    for (std::uint64_t done = 0; done < count;) {
        const auto symbols =
            read_records<ElfSymbol>(file, table->sh_offset + done * sizeof(ElfSymbol),
                                    std::min<std::uint64_t>(count - done, 4096));
        for (const ElfSymbol& symbol : symbols) {
            visit(symbol, [&] {
                const auto text = read_records<char>(file, names + symbol.st_name, longest_name);
                return std::string{text.begin(), std::ranges::find(text, '\0')};
            });
        }
        done = symbols.empty() ? count : done + symbols.size();
    }
    return true;
}

} // namespace

bool find_functions(const std::string& path, std::map<std::uintptr_t, std::string>& symbols) {
    const auto fill_in = [&symbols](const ElfSymbol& symbol, auto name) {
        if (const auto found = symbols.find(symbol.st_value);
            found != symbols.end() && found->second.empty() &&
            ELF32_ST_TYPE(symbol.st_info) == STT_FUNC) {
            found->second = name();
        }
    };
    return for_each_symbol(path.c_str(), SHT_DYNSYM, fill_in) &&
           for_each_symbol(path.c_str(), SHT_SYMTAB, fill_in);
}

#else

bool find_functions(const std::string&, std::map<std::uintptr_t, std::string>&) {
    return false;
}

#endif

#ifdef __linux__

bool process_imports_any(std::set<std::string> names) {
    const auto check = [](dl_phdr_info* module, std::size_t, void* wanted) noexcept {
        const char* path = *module->dlpi_name != '\0' ? module->dlpi_name : "/proc/self/exe";
        bool found = false;
        try {
            for_each_symbol(path, SHT_DYNSYM, [&](const ElfSymbol& symbol, auto name) {
                found = found || (symbol.st_shndx == SHN_UNDEF &&
                                  static_cast<decltype(names)*>(wanted)->contains(name()));
            });
        } catch (const std::bad_alloc&) {
            found = true;
        }
        return found ? 1 : 0;
    };
    return ::dl_iterate_phdr(check, &names) != 0;
}

#endif

} // namespace evloom::recorder

// From a Command to a running program: checks, the environment, the look-up and the streams.

#include "net/process/spawn.hpp"
#include "net/socket/system.hpp"

#include <evloom/net/address.hpp>

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#if defined(__APPLE__)
#include <crt_externs.h>
#elif !defined(__linux__)
// On the BSDs the executable defines it, so a library that links with -z defs needs it weak.
extern "C" [[gnu::weak]] char** environ;
#endif

namespace evloom::net {
namespace {

constexpr std::array stream_names{"standard input", "standard output", "standard error"};

void reject_if(bool bad, const char* cause) {
    if (bad) {
        throw std::invalid_argument{std::string{"evloom: "} + cause};
    }
}

bool holds_nul(std::string_view text) noexcept {
    return text.find('\0') != std::string_view::npos;
}

void check_command(const Command& command) {
    reject_if(command.arguments.empty() || command.arguments[0].empty(),
              "the command names no program");
    reject_if(std::ranges::any_of(command.arguments, holds_nul),
              "an argument of the command holds a NUL");
    for (const auto& [name, value] : command.environment) {
        reject_if(name.empty() || holds_nul(name) || name.find('=') != std::string::npos,
                  "the name of an environment variable is empty, or holds '=' or a NUL");
        reject_if(value && holds_nul(*value), "the value of an environment variable holds a NUL");
    }
    reject_if(holds_nul(command.folder), "the folder of the command holds a NUL");
    reject_if(command.input.kind == Stdio::same_as_output ||
                  command.output.kind == Stdio::same_as_output,
              "only standard error can be the same as standard output");
}

std::vector<std::string> environment_of(const Command& command) {
#ifdef __APPLE__
    char** entry = *::_NSGetEnviron();
#else
    char** entry = environ;
#endif
    std::vector<std::string> entries;
    for (; command.inherit_environment && entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        if (!command.environment.contains(std::string{text.substr(0, text.find('='))})) {
            entries.emplace_back(text);
        }
    }
    for (const auto& [name, value] : command.environment) {
        if (value) {
            entries.push_back(name + '=' + *value);
        }
    }
    return entries;
}

std::vector<char*> null_terminated(const std::vector<std::string>& strings) {
    std::vector<char*> pointers(strings.size() + 1);
    for (std::size_t index = 0; index < strings.size(); ++index) {
        pointers[index] = const_cast<char*>(strings[index].c_str());
    }
    return pointers;
}

// Returns 0 if the file is of this type and may be executed or entered, and otherwise an errno.
int why_unusable(const std::string& path, mode_t type) noexcept {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0) {
        return errno;
    }
    if ((status.st_mode & S_IFMT) != type) {
        return type == S_IFDIR ? ENOTDIR : EACCES;
    }
    // Any other failure is a sandbox's, and leaves the verdict to the child.
    const bool allowed = ::faccessat(AT_FDCWD, path.c_str(), X_OK, AT_EACCESS) == 0;
    return !allowed && errno == EACCES ? EACCES : 0;
}

// The result means the same file before and after the child has changed its folder.
std::string from_folder(const std::string& folder, const std::string& path) {
    return folder.empty() || path.starts_with('/')
               ? path
               : std::filesystem::absolute(folder + '/' + path).native();
}

std::string find_program(const Command& command, const std::vector<std::string>& environment) {
    const std::string& name = command.arguments[0];
    if (name.find('/') != std::string::npos) {
        std::string path = from_folder(command.folder, name);
        if (const int error = why_unusable(path, S_IFREG)) {
            throw_error(error, "cannot start the program '" + path + "'");
        }
        return path;
    }
    const auto variable = std::ranges::find_if(
        environment, [](const std::string& entry) { return entry.starts_with("PATH="); });
    const std::string folders =
        variable != environment.end() ? variable->substr(5) : "/usr/bin:/bin";
    int cause = ENOENT;
    for (std::size_t start = 0, end = 0; start <= folders.size(); start = end + 1) {
        end = std::min(folders.find(':', start), folders.size());
        // An empty entry stands for the working folder.
        std::string path = end == start ? "." : folders.substr(start, end - start);
        path = from_folder(command.folder, path.append("/").append(name));
        const int error = why_unusable(path, S_IFREG);
        if (error == 0) {
            return path;
        }
        // A folder that may not be searched does not show that the program exists.
        cause = error == EACCES && ::access(path.c_str(), F_OK) == 0 ? EACCES : cause;
    }
    throw_error(cause, "cannot start the program '" + name + "' from the PATH '" + folders + "'");
}

Descriptor copy_above_standard_streams(int fd) noexcept {
    return Descriptor{::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
}

// Programs expect their streams to block, but accepted and connected sockets do not. The flag is
// shared with the host's copy, so its other sockets and its standard streams are left alone.
void make_connection_blocking(int fd) noexcept {
    if (fd > STDERR_FILENO && get_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM &&
        Address::of_peer(fd).family() != Address::Family::none) {
        ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) & ~O_NONBLOCK);
    }
}

// Returns the child's end, which is empty, with errno set, on failure.
Descriptor open_stream(int stream, Stdio stdio, const Descriptor& output, Descriptor& host_end) {
    if (stdio.kind == Stdio::pipe) {
        auto [reader, writer] = open_blocking_pipe();
        host_end = std::move(stream == STDIN_FILENO ? writer : reader);
        return std::move(stream == STDIN_FILENO ? reader : writer);
    }
    if (stdio.kind == Stdio::descriptor) {
        make_connection_blocking(stdio.fd);
        return copy_above_standard_streams(stdio.fd);
    }
    if (stdio.kind == Stdio::same_as_output) {
        return copy_above_standard_streams(output.get());
    }
    // A close-on-exec descriptor is not a standard stream. It only took the number of a closed one.
    if (stdio.kind != Stdio::null && ::fcntl(stream, F_GETFD) == 0) {
        return copy_above_standard_streams(stream);
    }
    return above_standard_streams(::open("/dev/null", O_RDWR | O_CLOEXEC));
}

Streams open_streams(const Command& command, Streams& host_ends) {
    const std::array wanted{command.input, command.output, command.errors};
    const auto fail = [&](int error, int stream) {
        const int fd = wanted[stream].fd;
        throw_error(error, std::string{"cannot set up the "} + stream_names[stream] + " of '" +
                               command.arguments[0] + "'" +
                               (fd >= 0 ? " on descriptor " + std::to_string(fd) : ""));
    };
    // First, because what is opened below could take the number of a descriptor that is closed.
    for (int stream = 0; stream < 3; ++stream) {
        if (wanted[stream].kind == Stdio::descriptor && ::fcntl(wanted[stream].fd, F_GETFD) < 0) {
            fail(errno, stream);
        }
    }
    Streams ends;
    for (int stream = 0; stream < 3; ++stream) {
        ends[stream] = open_stream(stream, wanted[stream], ends[STDOUT_FILENO], host_ends[stream]);
        if (!ends[stream]) {
            fail(errno, stream);
        }
    }
    return ends;
}

} // namespace

pid_t start_command(const Command& command, Streams& pipes) {
    const core::Uncancellable guard;
    check_command(command);
    const char* folder = command.folder.empty() ? nullptr : command.folder.c_str();
    if (const int error = folder != nullptr ? why_unusable(command.folder, S_IFDIR) : 0) {
        throw_error(error, "cannot enter the folder '" + command.folder + "'");
    }
    const std::vector<std::string> environment = environment_of(command);
    const std::string path = find_program(command, environment);
    const Streams ends = open_streams(command, pipes);
    pid_t pid = 0;
    const int error = spawn_program({.path = path.c_str(),
                                     .arguments = null_terminated(command.arguments).data(),
                                     .environment = null_terminated(environment).data(),
                                     .folder = folder,
                                     .streams = ends,
                                     .own_group = command.own_group},
                                    pid);
    if (error != 0) {
        // The program itself was there a moment ago.
        const char* culprit = error == ENOENT ? "the interpreter of '" : "the program '";
        throw_error(error, std::string{"cannot start "} + culprit + path + "'");
    }
    return pid;
}

} // namespace evloom::net

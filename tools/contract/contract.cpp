#include "tools/contract/contract.hpp"

#include "tools/contract/isolation.hpp"
#include "tools/contract/rig.hpp"

#include <evloom/capabilities.hpp>

#include <csignal>

namespace evloom::contract {
namespace {

constexpr std::errc skip_mark = std::errc::operation_canceled;

std::optional<loader::Failure> attempt(const Check& check, const evloom_backend& table,
                                       std::chrono::milliseconds patience) {
    std::signal(SIGPIPE, SIG_IGN);
    try {
        Rig rig{table, patience};
        check.body(rig);
        return std::nullopt;
    } catch (const Skipped& why) {
        return loader::failure(skip_mark, why.what());
    } catch (const std::exception& why) {
        return loader::failure(std::errc::protocol_error, why.what());
    }
}

} // namespace

const std::vector<Check>& checks() {
    static const std::vector<Check> all = [] {
        std::vector<Check> joined;
        for (const auto& topic :
             {readiness_checks(), descriptor_checks(), host_checks(), optional_checks()}) {
            joined.insert(joined.end(), topic.begin(), topic.end());
        }
        return joined;
    }();
    return all;
}

Result run(const Check& check, const evloom_backend& table, std::chrono::seconds time_limit) {
    if (const auto lacking = names_of(Capabilities{check.needs & ~table.capabilities});
        !lacking.empty()) {
        return {Result::Status::skipped, "not claimed: " + std::string{lacking.front()}};
    }
    const auto patience = std::chrono::milliseconds{time_limit} / 4;
    const auto failure = run_isolated([&] { return attempt(check, table, patience); }, time_limit);
    if (!failure) {
        return {};
    }
    return {failure->error == skip_mark ? Result::Status::skipped : Result::Status::failed,
            failure->reason};
}

} // namespace evloom::contract

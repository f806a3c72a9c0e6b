// Usage: curl_fetch URL...
// Fetches all the URLs at once, with libcurl's multi-socket API on evloom, and prints the status
// and size of each.

#include <evloom/evloom.hpp>

#include <curl/curl.h>

#include <iostream>
#include <map>
#include <memory>
#include <span>

using evloom::Events;

namespace {

class Fetcher {
public:
    explicit Fetcher(evloom::Loop& loop) : loop_{loop} {
        if (!multi_) {
            throw std::runtime_error{"cannot start libcurl"};
        }
        curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, &on_socket);
        curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
        curl_multi_setopt(multi_.get(), CURLMOPT_TIMERFUNCTION, &on_timeout);
        curl_multi_setopt(multi_.get(), CURLMOPT_TIMERDATA, this);
    }

    void add(const char* url) {
        CURL* const transfer = curl_easy_init();
        if (transfer == nullptr) {
            throw std::bad_alloc{};
        }
        const curl_write_callback discard = [](char*, size_t, size_t size, void*) { return size; };
        curl_easy_setopt(transfer, CURLOPT_URL, url);
        curl_easy_setopt(transfer, CURLOPT_PRIVATE, url);
        curl_easy_setopt(transfer, CURLOPT_WRITEFUNCTION, discard);
        curl_multi_add_handle(multi_.get(), transfer);
    }

    bool any_failed() const { return any_failed_; }

private:
    // libcurl says what it waits for on a socket. An exception must not pass through its C frames.
    static int on_socket(CURL*, curl_socket_t fd, int wish, void* fetcher, void*) try {
        Fetcher& self = *static_cast<Fetcher*>(fetcher);
        if (wish == CURL_POLL_REMOVE) {
            // This may be the watcher whose callback is running, which evloom allows.
            self.sockets_.erase(fd);
            return 0;
        }
        const auto on_ready = [&self, fd](Events ready) {
            self.act(fd, (has(ready, Events::read) ? CURL_CSELECT_IN : 0) |
                             (has(ready, Events::write) ? CURL_CSELECT_OUT : 0) |
                             (has(ready, Events::error) ? CURL_CSELECT_ERR : 0));
        };
        evloom::Io& watcher = self.sockets_.try_emplace(fd, self.loop_, on_ready).first->second;
        watcher.start(fd, ((wish & CURL_POLL_IN) != 0 ? Events::read : Events::none) |
                              ((wish & CURL_POLL_OUT) != 0 ? Events::write : Events::none));
        return 0;
    } catch (const std::exception&) {
        return -1;
    }

    static int on_timeout(CURLM*, long milliseconds, void* fetcher) try {
        evloom::Timer& timer = static_cast<Fetcher*>(fetcher)->timer_;
        milliseconds < 0 ? timer.stop() : timer.start(std::chrono::milliseconds{milliseconds});
        return 0;
    } catch (const std::exception&) {
        return -1;
    }

    void act(curl_socket_t fd, int ready) {
        int left = 0;
        if (const CURLMcode error = curl_multi_socket_action(multi_.get(), fd, ready, &left)) {
            throw std::runtime_error{curl_multi_strerror(error)};
        }
        while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &left)) {
            finish(message->easy_handle, message->data.result);
        }
    }

    void finish(CURL* transfer, CURLcode result) {
        const char* url = nullptr;
        long status = 0;
        curl_off_t size = 0;
        curl_easy_getinfo(transfer, CURLINFO_PRIVATE, &url);
        curl_easy_getinfo(transfer, CURLINFO_RESPONSE_CODE, &status);
        curl_easy_getinfo(transfer, CURLINFO_SIZE_DOWNLOAD_T, &size);
        if (result == CURLE_OK) {
            std::cout << url << ": status " << status << ", " << size << " bytes\n";
        } else {
            std::cerr << url << ": " << curl_easy_strerror(result) << '\n';
            any_failed_ = true;
        }
        curl_multi_remove_handle(multi_.get(), transfer);
        curl_easy_cleanup(transfer);
    }

    evloom::Loop& loop_;
    std::map<curl_socket_t, evloom::Io> sockets_;
    evloom::Timer timer_{loop_, [this] { act(CURL_SOCKET_TIMEOUT, 0); }};
    bool any_failed_ = false;
    // Last, because its clean-up calls on_socket().
    std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(),
                                                                 &curl_multi_cleanup};
};

} // namespace

int main(int argc, char** argv) try {
    if (argc < 2) {
        std::cerr << "usage: curl_fetch URL...\n";
        return 2;
    }
    auto loop = evloom::open_loop();
    Fetcher fetcher{loop};
    for (const char* url : std::span{argv + 1, argv + argc}) {
        fetcher.add(url);
    }
    loop.run();
    return fetcher.any_failed() ? 1 : 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}

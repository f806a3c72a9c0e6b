// Looks up a name, or the name of an address:
//
//     resolve example.org
//     resolve --type srv --server 203.0.113.1:53 _imap._tcp.example.org

#include <evloom/evloom.hpp>
#include <evloom/net/dns.hpp>

#include <boost/program_options.hpp>

#include <iostream>

namespace net = evloom::net;
namespace po = boost::program_options;

namespace {

std::string text_of(const net::Address& address) {
    return address.host();
}

std::string text_of(const std::string& name) {
    return name;
}

std::string text_of(const net::SrvRecord& service) {
    return service.target + ':' + std::to_string(service.port);
}

std::string text_of(const net::TxtRecord& text) {
    return text.joined();
}

int resolve(const std::string& name, const std::string& type, const net::ResolverOptions& options) {
    auto loop = evloom::open_loop();
    net::Resolver resolver{loop, options};
    for (const std::string& warning : resolver.warnings()) {
        std::cerr << warning << '\n';
    }

    int status = 0;
    const auto print = [&](const auto& answer) {
        if (answer.error) {
            std::cerr << name << ": " << answer.error.message() << '\n';
            status = 1;
        }
        for (const auto& record : answer.records) {
            std::cout << text_of(record) << '\n';
        }
    };

    net::Query query; // cancels the look-up when destroyed
    if (type == "srv") {
        query = resolver.srv(name, print);
    } else if (type == "txt") {
        query = resolver.txt(name, print);
    } else if (type != "host") {
        throw std::invalid_argument{"--type is host, srv or txt"};
    } else if (const auto address = net::Address::numeric(name, 0)) {
        query = resolver.reverse(*address, print);
    } else {
        query = resolver.addresses(name, 0, print);
    }
    loop.run(); // returns once the resolver is idle
    return status;
}

} // namespace

int main(int argc, char** argv) try {
    std::string name;
    std::string type;
    std::vector<std::string> servers;
    net::ResolverOptions options;

    po::options_description known{"Usage: resolve [OPTION]... NAME"};
    auto add = known.add_options();
    add("help", "show this text");
    add("name", po::value(&name)->required(), "a name, or an IP address");
    add("type", po::value(&type)->default_value("host"), "host, srv or txt");
    add("server", po::value(&servers), "ADDRESS[:PORT], in place of resolv.conf's");
    add("resolv-conf", po::value(&options.resolv_conf), "in place of /etc/resolv.conf");
    add("hosts", po::value(&options.hosts), "in place of /etc/hosts");
    po::positional_options_description positional;
    positional.add("name", 1);
    po::variables_map given;
    store(po::command_line_parser{argc, argv}.options(known).positional(positional).run(), given);
    if (given.count("help") != 0) {
        std::cout << known;
        return 0;
    }
    notify(given);

    for (const std::string& server : servers) {
        const auto bare = net::Address::numeric(server, 53);
        options.settings.servers.push_back(bare ? *bare : net::Address::parse(server));
    }
    for (char& letter : type) {
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    return resolve(name, type, options);
} catch (const std::exception& error) {
    std::cerr << "resolve: " << error.what() << '\n';
    return 2;
}
